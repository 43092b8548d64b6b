//go:build crosscheck

package crosscheck

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	dynamotypes "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	bustypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/functions/shop"
	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/emulator/mapping"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

// deployment runs the real function binaries against moto's table, stream, destination and queues. Only the event
// source mappings come from this project's emulator.
type deployment struct {
	*motoServer
	t                      *testing.T
	outboxTable, shopTable string
	streamARN              string
	mappings               []mapping.Mapping // stepped by drainMappings
	kind                   destination.Kind
	destination, queueURL  string // queueURL is set if the destination is a queue
}

// provisionDeployment resets moto, and creates the tables and a destination.
func (m *motoServer) provisionDeployment(t *testing.T, kind destination.Kind) *deployment {
	t.Helper()
	m.resetState(t)
	d := &deployment{motoServer: m, t: t, kind: kind, outboxTable: "outbox", shopTable: "shop"}
	d.streamARN = d.createTable(d.outboxTable)
	d.createTable(d.shopTable)
	switch kind {
	case destination.ClassicBus:
		out, err := eventbridge.NewFromConfig(m.config).CreateEventBus(t.Context(), &eventbridge.CreateEventBusInput{Name: new("events")})
		require.NoError(t, err)
		d.destination = *out.EventBusArn
	case destination.Topic, destination.FIFOTopic:
		name, attributes := d.buildNameAndAttributes("events", "FifoTopic")
		out, err := sns.NewFromConfig(m.config).CreateTopic(t.Context(), &sns.CreateTopicInput{Name: &name, Attributes: attributes})
		require.NoError(t, err)
		d.destination = *out.TopicArn
	default:
		d.queueURL, d.destination = d.createQueue("events")
	}
	return d
}

func (d *deployment) buildNameAndAttributes(name, fifoAttribute string) (string, map[string]string) {
	if d.kind == destination.FIFOQueue || d.kind == destination.FIFOTopic {
		return name + ".fifo", map[string]string{fifoAttribute: "true"}
	}
	return name, nil
}

func (d *deployment) createTable(name string) (streamARN string) {
	out, err := dynamodb.NewFromConfig(d.config).CreateTable(d.t.Context(), &dynamodb.CreateTableInput{
		TableName: &name, BillingMode: dynamotypes.BillingModePayPerRequest,
		KeySchema: []dynamotypes.KeySchemaElement{
			{AttributeName: new("pk"), KeyType: dynamotypes.KeyTypeHash}, {AttributeName: new("sk"), KeyType: dynamotypes.KeyTypeRange},
		},
		AttributeDefinitions: []dynamotypes.AttributeDefinition{
			{AttributeName: new("pk"), AttributeType: "S"}, {AttributeName: new("sk"), AttributeType: "S"},
		},
		StreamSpecification: &dynamotypes.StreamSpecification{StreamEnabled: new(true), StreamViewType: dynamotypes.StreamViewTypeNewImage},
	})
	require.NoError(d.t, err)
	return *out.TableDescription.LatestStreamArn
}

func (d *deployment) createQueue(name string) (url, arn string) {
	name, attributes := d.buildNameAndAttributes(name, "FifoQueue")
	out, err := sqs.NewFromConfig(d.config).CreateQueue(d.t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})
	require.NoError(d.t, err)
	return *out.QueueUrl, "arn:aws:sqs:" + region + ":" + account + ":" + name
}

// startOutboxFunction starts the named function with the environment that the constructs would set.
func (d *deployment) startOutboxFunction(name, source string) *function {
	return d.startFunction(d.t, name, map[string]string{
		"DYNABOX_TABLE": d.outboxTable, "DYNABOX_DESTINATION": d.destination, "DYNABOX_SOURCE": source, shop.TableVariable: d.shopTable,
	})
}

// subscribeConsumer creates the consumer's queue and its rule or subscription, and starts its function.
func (d *deployment) subscribeConsumer(consumer store.Consumer, source string) *function {
	ctx, declared, url := d.t.Context(), subscription.GetDeclaration(consumer), d.queueURL
	var arn string
	switch d.kind {
	case destination.ClassicBus:
		url, arn = d.createQueue(declared.Name)
		client := eventbridge.NewFromConfig(d.config)
		_, err := client.PutRule(ctx, &eventbridge.PutRuleInput{
			Name: &declared.Name, EventBusName: new("events"), EventPattern: new(declared.Subscriptions[0].FormatRulePattern()),
		})
		require.NoError(d.t, err)
		_, err = client.PutTargets(ctx, &eventbridge.PutTargetsInput{
			Rule: &declared.Name, EventBusName: new("events"), Targets: []bustypes.Target{{Id: new("queue"), Arn: &arn}},
		})
		require.NoError(d.t, err)
	case destination.Topic, destination.FIFOTopic:
		url = d.subscribeQueueToTopic(declared)
	}
	fn := d.startOutboxFunction(declared.Name, source)
	d.mapQueue(url, fn)
	return fn
}

func (d *deployment) subscribeQueueToTopic(declared subscription.Consumer) (queueURL string) {
	queueURL, queueARN := d.createQueue(declared.Name)
	_, err := sns.NewFromConfig(d.config).Subscribe(d.t.Context(), &sns.SubscribeInput{
		TopicArn: &d.destination, Protocol: new("sqs"), Endpoint: &queueARN,
		Attributes: map[string]string{"RawMessageDelivery": "true", "FilterPolicyScope": "MessageBody", "FilterPolicy": declared.FormatFilterPolicy()},
	})
	require.NoError(d.t, err)
	return queueURL
}

func (d *deployment) mapQueue(url string, fn mapping.Function) {
	d.mappings = append(d.mappings, mapping.NewQueue(d.config, url, fn, mapping.QueueOptions{ReportBatchItemFailures: true, Timeout: timeout}))
}

func (d *deployment) mapStream(relay *function) {
	d.mappings = append(d.mappings, d.newStreamMapping(relay))
}

func (d *deployment) newStreamMapping(relay *function) mapping.Mapping {
	options := mapping.StreamOptions{Filters: []string{table.FormatStreamFilter("pk")}, ReportBatchItemFailures: true, Timeout: timeout}
	if d.kind == destination.ClassicBus {
		options.BatchSize = 1 // moto takes up to 0.4 s for each event and target, so a full request can exceed the relay's timeout
	}
	stream, err := mapping.NewStream(d.config, d.streamARN, relay, options)
	require.NoError(d.t, err)
	return stream
}

// drainMappings steps the mappings until all are idle. moto delivers synchronously, so no message is then in flight.
func (d *deployment) drainMappings() {
	d.t.Helper()
	for hasProgress := true; hasProgress; {
		hasProgress = false
		for _, m := range d.mappings {
			finishedCount, err := m.PollOnce(d.t.Context())
			require.NoError(d.t, err)
			hasProgress = hasProgress || finishedCount > 0
		}
	}
}

func (d *deployment) newStore(source string) *store.Store {
	s, err := store.New(d.config, store.Config{Table: d.outboxTable, Source: source})
	require.NoError(d.t, err)
	return s
}

// item has the attributes of either table that the tests read.
type item struct {
	shop.Row
	CloudEvent string `dynamodbav:"cloudevent"`
}

// scanItems returns the items that match partitionPrefix and sortPrefix, ordered by sort key.
func (d *deployment) scanItems(tableName, partitionPrefix, sortPrefix string) []item {
	d.t.Helper()
	out, err := dynamodb.NewFromConfig(d.config).Scan(d.t.Context(), &dynamodb.ScanInput{TableName: &tableName, ConsistentRead: new(true)})
	require.NoError(d.t, err)
	require.Empty(d.t, out.LastEvaluatedKey)
	var all []item
	require.NoError(d.t, attributevalue.UnmarshalListOfMaps(out.Items, &all))
	all = slices.DeleteFunc(all, func(it item) bool {
		return !strings.HasPrefix(it.Partition, partitionPrefix) || !strings.HasPrefix(it.Sort, sortPrefix)
	})
	slices.SortFunc(all, func(a, b item) int { return strings.Compare(a.Sort, b.Sort) })
	return all
}

func (d *deployment) listPending() []item { return d.scanItems(d.outboxTable, table.PendingPrefix, "") }
func (d *deployment) listPublished() []item {
	return d.scanItems(d.outboxTable, table.PublishedPrefix, "")
}
func (d *deployment) listInvoices() []item { return d.scanItems(d.shopTable, "order/", "invoice/") }
