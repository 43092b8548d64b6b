package infra_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/stretchr/testify/assert"

	"github.com/dynabox/dynabox/infra"
	"github.com/dynabox/dynabox/internal/emulator"
)

func TestKafkaConsumerOnMSK(t *testing.T) {
	stack := newStack(newApp(t), "Bank", emulator.Account)
	props := newKafkaProps(infra.KafkaTopic{Brokers: mskBrokers, Name: "orders", ClusterARN: mskClusterARN}) // the pollers may still use IAM
	props.Network = importNetwork(stack)
	newBank(stack, props).AddConsumer(newFunction(stack, "ordered"), declareConsumer("ordered"), infra.MappingOptions{BatchSize: 500, MaxConcurrency: 14})
	tpl, findings := synthesizeWithNag(t, stack)
	assert.Empty(t, findings)

	const scope = "Outbox/Consumer ordered/"
	fn, mapping := tpl.getResource(t, "ordered/Function"), tpl.getResource(t, scope+"Kafka/Mapping")
	assert.JSONEq(t, `{
		"FunctionName": "`+fn.getName()+`", "EventSourceArn": "`+mskClusterARN+`", "Topics": ["orders"],
		"AmazonManagedKafkaEventSourceConfig": {"ConsumerGroupId": "ordered"}, "StartingPosition": "TRIM_HORIZON", "BatchSize": 500,
		"FunctionResponseTypes": ["ReportBatchItemFailures"], "ProvisionedPollerConfig": {"MinimumPollers": 1, "MaximumPollers": 2},
		"MetricsConfig": {"Metrics": ["ErrorCount"]},
		"FilterCriteria": {"Filters": [{"Pattern": "{\"value\":{\"source\":[\"bank\"]}}"}]}
	}`, jsonNode{tpl.evaluateValue(mapping.raw.getPath("Properties").value)}.toJSON())
	assert.True(t, mapping.dependsOn(tpl.getResource(t, scope+"Kafka/Network")))
	grants := listKafkaGrants(t, fn)
	assert.Subset(t, grants, []string{
		"kafka:DescribeClusterV2 " + mskClusterARN, "kafka:GetBootstrapBrokers " + mskClusterARN, "kafka-cluster:Connect " + mskClusterARN,
		"kafka-cluster:ReadData " + mskARNPrefix + "topic/main/1234-ab-2/orders", "kafka-cluster:AlterGroup " + mskARNPrefix + "group/main/1234-ab-2/ordered",
	})
	assert.NotContains(t, grants, "kafka-cluster:WriteData "+mskARNPrefix+"topic/main/1234-ab-2/orders")
	assert.Equal(t, []alarmMetric{{"AWS/Lambda", "OffsetLag", "Maximum", "60", []string{"FunctionName=" + fn.getName()}}},
		tpl.getResource(t, scope+"Kafka/OffsetLagAlarm").listAlarmMetrics())
	assert.Equal(t, []alarmMetric{{"AWS/Lambda", "PollingErrorCount", "Sum", "300", []string{"EventSourceMappingUUID=" + mapping.getAttribute("Ref")}}},
		tpl.getResource(t, scope+"Kafka/PollingFailingAlarm").listAlarmMetrics())
	assert.Equal(t, "DeadLettered", tpl.getResource(t, scope+"Kafka/DeadLetteredAlarm").listAlarmMetrics()[0].name)

	formatter, page := newTemplateFormatter(t, tpl), readDocument(t, "without-cdk.md")
	rows := formatter.formatProperties(scope+"Kafka/Mapping", "BatchSize", "ProvisionedPollerConfig") + formatter.formatAlarmRows(scope+"Kafka/*")
	placeholders := strings.NewReplacer(mskClusterARN, "CLUSTER_ARN", "orders", "TOPIC", "ordered", "NAME", "UUID="+mapping.getAttribute("Ref"), "UUID=MAPPING")
	for row := range strings.Lines(placeholders.Replace(rows)) {
		assert.True(t, strings.Contains(page, row), "docs/without-cdk.md must contain this row: %s", row)
	}

	queue, queueMapping := tpl.getResource(t, scope+"Queue"), tpl.getResource(t, scope+"Mapping")
	assert.Equal(t, queue.getARN(), queueMapping.getProperty("EventSourceArn").toString())
	assert.Equal(t, 10, queueMapping.getProperty("BatchSize").toInt())
	assert.Equal(t, queue.getAttribute("Ref"), tpl.parseOutputs(t).Consumers[0].Queue)
}

func TestKafkaConsumerWithSCRAM(t *testing.T) {
	stack := newStack(newApp(t), "Bank", emulator.Account)
	props := newKafkaProps(infra.KafkaTopic{Brokers: "a.example.com:9092,b.example.com:9092", Name: "orders", Auth: infra.KafkaSCRAM512, SecretARN: scramSecret})
	props.Network = importNetwork(stack)
	outbox := newBank(stack, props, "once")
	infra.NewOutbox(stack, "MSK", newKafkaProps(infra.KafkaTopic{
		Brokers: "host:9196", Name: "orders", ClusterARN: mskClusterARN,
		Auth: infra.KafkaSCRAM512, SecretARN: scramSecret, SecretKey: awskms.NewKey(stack, new("SecretKey"), nil),
	})).AddConsumer(newFunction(stack, "ordered"), declareConsumer("ordered"))
	tpl := synthesizeStack(t, stack)

	mapping := tpl.getResource(t, "Outbox/Consumer once/Kafka/Mapping")
	relayGroup := tpl.getResource(t, "Outbox/Relay/Function").getProperty("VpcConfig.SecurityGroupIds").toStrings()[0]
	assert.Equal(t, []string{"a.example.com:9092", "b.example.com:9092"}, mapping.getProperty("SelfManagedEventSource.Endpoints.KafkaBootstrapServers").toStrings())
	assert.Equal(t, "once", mapping.getProperty("SelfManagedKafkaEventSourceConfig.ConsumerGroupId").toString())
	assert.JSONEq(t, `[
		{"Type": "SASL_SCRAM_512_AUTH", "URI": "`+scramSecret+`"}, {"Type": "VPC_SUBNET", "URI": "subnet:subnet-12345678"},
		{"Type": "VPC_SECURITY_GROUP", "URI": "security_group:`+relayGroup+`"}
	]`, mapping.getProperty("SourceAccessConfigurations").toJSON())
	assert.Contains(t, listKafkaGrants(t, tpl.getResource(t, "once/Function")), "secretsmanager:GetSecretValue "+scramSecret)
	assert.Equal(t, 5, mapping.getProperty("ProvisionedPollerConfig.MaximumPollers").toInt())
	assert.Contains(t, listKafkaGrants(t, tpl.getResource(t, "ordered/Function")), "kafka:ListScramSecrets "+mskClusterARN)

	assert.Contains(t, capturePanic(func() { outbox.AddWorker(newTaskRole(stack, "Task"), declareConsumer("effect")) }), "a worker cannot read a Kafka topic")
	assert.Contains(t, capturePanic(func() {
		outbox.AddConsumer(infra.NewFunction(stack, "slow", infra.FunctionProps{Package: ".", Timeout: 15 * time.Minute}), declareConsumer("latest"))
	}), "allows at most 14m")
	assert.Contains(t, capturePanic(func() {
		infra.NewConsumer(stack, "Standalone", infra.ConsumerProps{Function: newFunction(stack, "other"), Consumer: declareConsumer("once"), Destination: props.Destination})
	}), "requires an outbox")
}
