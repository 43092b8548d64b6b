package infra_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/infra"
	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/internal/payload"
	"github.com/dynabox/dynabox/store"
)

type statementPrinted struct{ Text string }

func (statementPrinted) EventType() string { return "statement.printed" }

// listObjectRequests returns the access requests of an S3 request, according to AWS's service authorization reference.
func listObjectRequests(r *http.Request, keyARN string) []accessRequest {
	resource := "arn:aws:s3:::" + strings.Trim(r.URL.Path, "/")
	useKey := func(action string) accessRequest {
		return accessRequest{action: action, resource: keyARN, via: "s3." + emulator.Region + ".amazonaws.com"}
	}
	switch query := r.URL.Query(); {
	case query.Has("versions"):
		return []accessRequest{{action: "s3:ListBucketVersions", resource: resource}}
	case r.Method == http.MethodDelete && query.Has("versionId"):
		return []accessRequest{{action: "s3:DeleteObjectVersion", resource: resource}}
	case r.Method == http.MethodDelete:
		return []accessRequest{{action: "s3:DeleteObject", resource: resource}}
	case r.Method == http.MethodPut:
		return []accessRequest{{action: "s3:PutObject", resource: resource}, useKey("kms:GenerateDataKey")}
	}
	bucketARN, _, _ := strings.Cut(resource, "/") // ListBucket distinguishes a missing object from a denied one
	return []accessRequest{{action: "s3:GetObject", resource: resource}, {action: "s3:ListBucket", resource: bucketARN}, useKey("kms:Decrypt")}
}

func TestPayloadPoliciesMatchCalls(t *testing.T) {
	const bucketName = "payloads"
	keyARN := formatARN("kms", emulator.Account, "key/1")
	app := newApp(t)
	bank, team, other := newStack(app, "Bank", emulator.Account), newStack(app, "Team", emulator.Account), newStack(app, "Other", otherAccount)
	outbox := newBank(bank, infra.OutboxProps{
		Payloads: &infra.Payloads{ThresholdBytes: 1}, EncryptionKey: awskms.NewKey(bank, new("Key"), &awskms.KeyProps{EnableKeyRotation: new(true)}), ConsumerAccounts: []string{otherAccount},
	}, "once")
	eraser := infra.NewFunction(bank, "eraser", infra.FunctionProps{Package: "./cmd/eraser", MemoryMB: 256})
	outbox.AddProducer(eraser, source)
	outbox.GrantErase(eraser)
	outbox.AddConsumer(newFunction(team, "latest"), declareConsumer("latest"))
	infra.NewConsumer(other, "Consumer", infra.ConsumerProps{
		Function: newFunction(other, "effect"), Consumer: declareConsumer("effect"), Destination: infra.Destination{ARN: formatARN("events", emulator.Account, "event-bus/bank")},
		PayloadReadBuckets: []awss3.IBucket{awss3.Bucket_FromBucketAttributes(other, new("Bucket"), &awss3.BucketAttributes{
			BucketName: new(bucketName), EncryptionKey: awskms.Key_FromKeyArn(other, new("Key"), &keyARN),
		})},
	})
	publisher, findings := synthesizeWithNag(t, bank)
	assert.Empty(t, findings)
	teamTemplate, otherTemplate := synthesizeStack(t, team), synthesizeStack(t, other)
	t.Parallel()

	bucket, key := publisher.getResource(t, "Outbox/Payloads"), publisher.getResource(t, "Key")
	publisher.deployedValues[bucket.id+".Ref"], publisher.deployedValues[bucket.id+".Arn"] = bucketName, "arn:aws:s3:::"+bucketName
	publisher.deployedValues[key.id+".Arn"] = keyARN
	assert.Contains(t, bucket.raw.toJSON(), "aws:kms")
	assert.NotContains(t, bucket.raw.toJSON(), "LifecycleConfiguration")
	collectorFunction := publisher.getResource(t, "Outbox/Collector/Function")
	assert.Equal(t, collectorFunction.getARN(), publisher.getResource(t, "Outbox/CollectorSchedule").getProperty("Targets.0.Arn").toString())
	alarm := publisher.getResource(t, "Outbox/CollectorFailingAlarm")
	assert.Contains(t, alarm.raw.toJSON(), collectorFunction.id)
	assert.NotEmpty(t, alarm.getProperty("AlarmActions").listItems())
	assert.Contains(t, readDocument(t, "runbook.md"), "# CollectorFailing\n")
	for path, expected := range map[string]int{"writer/Function": 1024, "once/Function": 1024, "eraser/Function": 256} {
		assert.Equal(t, expected, publisher.getResource(t, path).getProperty("MemorySize").toInt(), path)
	}

	var mutex sync.Mutex
	objectRequests := map[string][]accessRequest{}
	s3Handler, err := localdeploy.NewS3Handler(bucketName, time.Now, nil)
	require.NoError(t, err)
	f := newFixtureWithOptions(t, emulator.Options{FallbackHandler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		id, _, _ := strings.Cut(credential, "/")
		mutex.Lock()
		objectRequests[id] = append(objectRequests[id], listObjectRequests(r, keyARN)...)
		mutex.Unlock()
		s3Handler.ServeHTTP(w, r)
	})})
	f.deployTemplate(publisher)
	teamTemplate.importExports(publisher)
	f.startOutbox(publisher)
	handler := new(recordingHandler)
	f.startConsumer(publisher.getResource(t, "once/Function"), handler.newConsumer("once"))
	writer := f.openStore(publisher.getResource(t, "writer/Function"))
	var tx store.Tx
	tx.Emit(moneyMoved{"a", "first"})
	require.NoError(t, writer.Commit(t.Context(), &tx))
	_, err = writer.Append(t.Context(), nil, statementPrinted{"never sent"})
	require.NoError(t, err)
	f.runUntilIdle()
	assert.Equal(t, []string{"first"}, handler.steps)
	config, settings := loadSettings[payload.CollectorSettings](f, collectorFunction)
	settings.Clock = clock.NewSkewed(2 * payload.OrphanAge)
	collector, err := payload.NewCollector(config, settings)
	require.NoError(t, err)
	require.NoError(t, collector.DeleteOrphans(t.Context()))
	require.NoError(t, f.openStore(publisher.getResource(t, "eraser/Function")).EraseSubject(t.Context(), "account/a"))
	f.runSweeper()

	mutex.Lock()
	defer mutex.Unlock()
	denied, _ := f.auditPolicies(keepTemplate)
	assert.Empty(t, denied)
	isS3Grant := func(grant string) bool { return strings.HasPrefix(grant, "s3:") }
	auditObjectAccess := func(fn *resource, requests []accessRequest) (hasUnusedGrant bool) {
		denied, unused := fn.getPolicy(t).auditRequests(requests)
		assert.Empty(t, denied, fn.path)
		return slices.ContainsFunc(unused, isS3Grant)
	}
	for id, fn := range f.functions {
		isProducer := fn.getProperty("Environment.Variables.DYNABOX_SOURCE").isPresent() // none of them reads its events here
		assert.Equal(t, isProducer, auditObjectAccess(fn, objectRequests[id]), fn.path)
	}
	reads := objectRequests[publisher.name+publisher.getResource(t, "once/Function").id]
	require.NotEmpty(t, reads)
	for _, fn := range []*resource{teamTemplate.getResource(t, "latest/Function"), otherTemplate.getResource(t, "effect/Function")} {
		assert.False(t, auditObjectAccess(fn, reads), fn.path)
		assert.Equal(t, bucketName, fn.getProperty("Environment.Variables.DYNABOX_PAYLOAD_READ_BUCKETS").toString())
	}
	denials, _ := slices.Concat(
		getAccountPolicy(t, publisher.getResource(t, "Outbox/Payloads/Policy").getProperty("PolicyDocument"), keyARN),
		getAccountPolicy(t, key.getProperty("KeyPolicy"), keyARN),
	).auditRequests(reads)
	assert.Empty(t, denials, "the resource policies must allow the other account")
}

// getAccountPolicy returns the S3 permissions that a resource policy gives to otherAccount.
func getAccountPolicy(t *testing.T, document jsonNode, keyARN string) (p policy) {
	for _, statement := range document.getPath("Statement").listItems() {
		if text := statement.toJSON(); strings.Contains(statement.getPath("Principal").toJSON(), otherAccount) && strings.Contains(text, `"s3`) {
			p = append(p, parsePolicy(t, parseJSON(`{"Statement":[`+strings.ReplaceAll(text, `"*"`, `"`+keyARN+`"`)+`]}`))...)
		}
	}
	return p
}

func TestOutboxWithoutPayloadsHasNoBucketOrCollector(t *testing.T) {
	text := getBankTemplate(t, infra.Bus, allConsumerNames...).raw.toJSON()
	for _, unexpected := range []string{"AWS::S3", "s3:", "Collector", "PAYLOAD", "dynabox#upload#"} {
		assert.NotContains(t, text, unexpected)
	}
}
