package conformance

import (
	"context"
	"encoding/json/v2"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	streamtypes "github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/emulator/mapping"
)

// streamFunction records the sort keys of each batch and reports failingSortKeys as batch item failures.
type streamFunction struct {
	records         []events.DynamoDBEventRecord
	batches         []string
	failingSortKeys map[string]bool
}

func (function *streamFunction) Invoke(_ context.Context, payload []byte) ([]byte, error) {
	var event events.DynamoDBEvent
	if err := json.Unmarshal(payload, &event); err != nil {
		return nil, err
	}
	var response events.DynamoDBEventResponse
	batch := ""
	for _, r := range event.Records {
		sk := r.Change.Keys["sk"].String()
		if batch += sk; function.failingSortKeys[sk] {
			failure := []events.DynamoDBBatchItemFailure{{ItemIdentifier: r.Change.SequenceNumber}}
			response.BatchItemFailures = append(failure, response.BatchItemFailures...)
		}
	}
	function.records, function.batches = append(function.records, event.Records...), append(function.batches, batch)
	return json.Marshal(response)
}

func (f *fixture) newStreamMapping(function mapping.Function, options mapping.StreamOptions) *mapping.Stream {
	f.t.Helper()
	streamMapping, err := mapping.NewStream(f.NewConfig(), f.streamARN, function, options)
	require.NoError(f.t, err)
	return streamMapping
}

func (f *fixture) pollMapping(streamMapping mapping.Mapping, pollCount int) {
	f.t.Helper()
	for range pollCount {
		_, err := streamMapping.PollOnce(f.t.Context())
		require.NoError(f.t, err)
	}
}

func TestEachWriteOperationProducesOneStreamRecord(t *testing.T) {
	f, function := newFixture(t), &streamFunction{}
	streamMapping := f.newStreamMapping(function, mapping.StreamOptions{})
	require.NoError(t, f.transactWrite(nil, newConditionalPut(newKey("a"))))
	f.pollMapping(streamMapping, 1)
	require.Error(t, f.transactWrite(nil, newConditionalPut(newKey("x")), newConditionalPut(newKey("a"))))
	_, err := f.client.BatchWriteItem(t.Context(), &dynamodb.BatchWriteItemInput{
		RequestItems: map[string][]types.WriteRequest{*tableName: {{PutRequest: &types.PutRequest{Item: newKey("b")}}}},
	})
	require.NoError(t, err)
	f.putItems(f.newItem("b", `"v":{"S":"<é>\"\u2028"}`))
	f.deleteItem("a")
	f.pollMapping(streamMapping, 2)

	require.Equal(t, []string{"a", "bba"}, function.batches)
	for i, name := range []string{"INSERT", "INSERT", "MODIFY", "REMOVE"} {
		assert.Equal(t, name, function.records[i].EventName)
		assert.Equal(t, f.streamARN, function.records[i].EventSourceArn)
	}
	assert.Equal(t, "<é>\"\u2028", function.records[2].Change.NewImage["v"].String())
}

func TestShardIteratorTypes(t *testing.T) {
	f := newFixture(t)
	f.putItems(newKey("a"), newKey("b"), newKey("c"))
	streams := dynamodbstreams.NewFromConfig(f.NewConfig())
	described, err := streams.DescribeStream(t.Context(), &dynamodbstreams.DescribeStreamInput{StreamArn: &f.streamARN})
	require.NoError(t, err)
	readSequenceNumbers := func(iteratorType streamtypes.ShardIteratorType, sequence *string) (sequences []string) {
		iterator, err := streams.GetShardIterator(t.Context(), &dynamodbstreams.GetShardIteratorInput{
			StreamArn: &f.streamARN, ShardId: described.StreamDescription.Shards[0].ShardId, ShardIteratorType: iteratorType, SequenceNumber: sequence,
		})
		require.NoError(t, err)
		page, err := streams.GetRecords(t.Context(), &dynamodbstreams.GetRecordsInput{ShardIterator: iterator.ShardIterator})
		require.NoError(t, err)
		for _, r := range page.Records {
			sequences = append(sequences, *r.Dynamodb.SequenceNumber)
		}
		return sequences
	}
	sequenceNumbers := readSequenceNumbers("TRIM_HORIZON", nil)
	require.Len(t, sequenceNumbers, 3)
	assert.Equal(t, sequenceNumbers[1:], readSequenceNumbers("AT_SEQUENCE_NUMBER", &sequenceNumbers[1]))
	assert.Equal(t, sequenceNumbers[2:], readSequenceNumbers("AFTER_SEQUENCE_NUMBER", &sequenceNumbers[1]))
	assert.Empty(t, readSequenceNumbers("LATEST", nil))
}

func TestNoOpWriteProducesNoStreamRecord(t *testing.T) {
	skipUnlessInMemory(t)
	f, function := newFixture(t), &streamFunction{}
	f.putItems(newKey("a"), newKey("a"))
	f.deleteItem("absent")
	f.pollMapping(f.newStreamMapping(function, mapping.StreamOptions{}), 1)
	assert.Equal(t, []string{"a"}, function.batches)
}

func TestReorderFaultPreservesPerItemOrder(t *testing.T) {
	skipUnlessInMemory(t)
	f, function := newFixture(t), &streamFunction{}
	streamMapping := f.newStreamMapping(function, mapping.StreamOptions{})
	f.InjectFault(emulator.Fault{Kind: emulator.Reorder})
	f.putItems(newKey("a"))
	f.pollMapping(streamMapping, 1)
	f.putItems(newKey("b"), newKey("c"), newKey("d"))
	f.deleteItem("c")
	f.pollMapping(streamMapping, 1)
	require.Equal(t, []string{"a", "dccb"}, function.batches)
	assert.Equal(t, "REMOVE", function.records[3].EventName)
}

func TestFiltersAndBatchSize(t *testing.T) {
	f, function := newFixture(t), &streamFunction{}
	f.putItems(newKey("a1"), newKey("b1"), newKey("a2"), newKey("a3"))
	f.deleteItem("a1")
	f.pollMapping(f.newStreamMapping(function, mapping.StreamOptions{
		BatchSize: 2, Filters: []string{`{"eventName":["INSERT"],"dynamodb":{"Keys":{"sk":{"S":[{"prefix":"a"}]}}}}`},
	}), 3)
	assert.Equal(t, []string{"a1a2", "a3"}, function.batches)
}

func TestStreamMappingRetries(t *testing.T) {
	for name, testCase := range map[string]struct {
		options  mapping.StreamOptions
		expected []string
	}{
		"the lowest failure blocks the shard": {mapping.StreamOptions{ReportBatchItemFailures: true}, []string{"abcd", "bcd", "bcd", "bcd"}},
		"failures are ignored unless enabled": {mapping.StreamOptions{}, []string{"abcd", "e"}},
	} {
		t.Run(name, func(t *testing.T) {
			f, function := newFixture(t), &streamFunction{failingSortKeys: map[string]bool{"b": true, "d": true}}
			f.putItems(newKey("a"), newKey("b"), newKey("c"), newKey("d"), newKey("e"))
			testCase.options.BatchSize = 4
			f.pollMapping(f.newStreamMapping(function, testCase.options), 4)
			assert.Equal(t, testCase.expected, function.batches)
		})
	}
}

func TestRecordsOlderThanMaxRecordAgeAreDiscarded(t *testing.T) {
	f, function := newFixture(t), &streamFunction{failingSortKeys: map[string]bool{"a": true}}
	now := time.Now()
	streamMapping := f.newStreamMapping(function, mapping.StreamOptions{ReportBatchItemFailures: true, MaxRecordAge: time.Hour, Now: func() time.Time { return now }})
	f.putItems(newKey("a"))
	f.pollMapping(streamMapping, 2)
	assert.Equal(t, 1, streamMapping.CountBacklog())
	now = now.Add(2 * time.Hour)
	f.pollMapping(streamMapping, 2)
	assert.Equal(t, []string{"a", "a"}, function.batches)
	assert.Zero(t, streamMapping.CountBacklog())
}
