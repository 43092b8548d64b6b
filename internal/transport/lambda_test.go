package transport_test

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/transport"
)

const (
	// Its data resembles an EventBridge envelope, and must not be unwrapped.
	cloudEvent = `{"specversion":"1.0","id":"1","source":"s","type":"t","data":{"detail-type":"x","detail":{}}}`
	busEvent   = `{"version":"0","id":"theirs","detail-type":"t","source":"s","time":"2027-01-04T10:00:00Z","detail":` + cloudEvent + `}`
)

func wrapInSQSEvent(body string) string {
	return `{"Records":[{"messageId":"m","eventSource":"aws:sqs","eventSourceARN":"arn:aws:sqs:r:1:q","body":` + strconv.Quote(body) + `}]}`
}

func wrapInSNSNotification(message string) string {
	return `{"Type":"Notification","TopicArn":"arn:aws:sns:r:1:t","Message":` + strconv.Quote(message) + `}`
}

func TestEveryShapeGivesTheSameEvent(t *testing.T) {
	withMetadata := `{"Data":` + busEvent + `,"Metadata":{},"SystemMetadata":{}}`
	plain := transport.Content{JSON: cloudEvent, BareCloudEvent: true}
	fromBus := transport.Content{JSON: cloudEvent, Source: "s", Type: "t", Time: time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)}
	for name, c := range map[string]struct {
		payload  string
		expected transport.Content
	}{
		"bus, direct":          {busEvent, fromBus},
		"bus, queue":           {wrapInSQSEvent(busEvent), fromBus},
		"bus, topic, queue":    {wrapInSQSEvent(wrapInSNSNotification(busEvent)), fromBus},
		"new bus, array":       {"[" + busEvent + "]", fromBus},
		"new bus, metadata":    {"[" + withMetadata + "]", fromBus},
		"queue, or raw topic":  {wrapInSQSEvent(cloudEvent), plain},
		"wrapped topic, queue": {wrapInSQSEvent(wrapInSNSNotification(cloudEvent)), plain},
		"topic, direct":        {`{"Records":[{"EventSource":"aws:sns","Sns":` + wrapInSNSNotification(cloudEvent) + `}]}`, plain},
	} {
		messages, err := transport.Parse([]byte(c.payload))
		require.NoError(t, err, name)
		require.Len(t, messages, 1, name)
		content, err := transport.UnwrapBody(messages[0].Body)
		require.NoError(t, err, name)
		assert.Equal(t, c.expected, content, name)
	}
}

func TestOnlyAFIFOQueueHasGroups(t *testing.T) {
	messages, err := transport.Parse([]byte(`{"Records":[
		{"messageId":"1","body":"a","attributes":{"MessageGroupId":"g"},"eventSource":"aws:sqs","eventSourceARN":"q.fifo"},
		{"messageId":"2","eventSource":"aws:sqs","eventSourceARN":"q","body":"b","attributes":{"MessageGroupId":"g"},
		 "messageAttributes":{"dynabox_accept_old":{"stringValue":"true"}}}]}`))
	require.NoError(t, err)
	assert.EqualExportedValues(t, []transport.Message{{Body: "a", QueueID: "1", Group: "g"}, {Body: "b", QueueID: "2", AcceptOld: true}}, messages)
}

func TestInvalidJSONAndExcessNestingAreRejected(t *testing.T) {
	_, err := transport.Parse([]byte(`{"Records":[`))
	require.ErrorContains(t, err, "not valid JSON")
	_, err = transport.UnwrapBody(wrapInSNSNotification("hello"))
	require.ErrorContains(t, err, "not valid JSON")
	_, err = transport.UnwrapBody(wrapInSNSNotification(wrapInSNSNotification(wrapInSNSNotification(cloudEvent))))
	require.ErrorContains(t, err, "more nested envelopes")
}

func TestReportResultsListsTheFailedMessages(t *testing.T) {
	batch, err := transport.ParseLambdaPayload([]byte(`{"Records":[{"eventSource":"aws:sqs","messageId":"a","body":""}]}`), nil)
	require.NoError(t, err)
	for failure, expected := range map[error]string{nil: `[]`, assert.AnError: `[{"itemIdentifier":"a"}]`} {
		response, err := batch.ReportResults(t.Context(), []transport.Result{{Err: failure}})
		require.NoError(t, err)
		assert.JSONEq(t, `{"batchItemFailures":`+expected+`}`, string(response))
	}
}

func FuzzParseAndUnwrap(f *testing.F) {
	f.Add(wrapInSQSEvent(wrapInSNSNotification(busEvent)))
	f.Add("[" + busEvent + ",1]")
	f.Fuzz(func(t *testing.T, payload string) {
		messages, _ := transport.Parse([]byte(payload))
		for _, message := range messages {
			if content, err := transport.UnwrapBody(message.Body); err == nil && len(payload) < 4096 {
				require.True(t, json.Valid([]byte(content.JSON)), content.JSON)
			}
		}
	})
}

func TestOtherPayloadsAreOneMessage(t *testing.T) {
	for _, payload := range []string{
		`{"reference":"r1","Records":[]}`, `{"Records":[{"n":1},{"n":2}]}`, `{"Records":[{"eventSource":"aws:s3","s3":{}}]}`,
		`{"Records":[{"eventSource":"aws:sqs"}]}`, `{"Records":[` + busEvent + `]}`, `[]`, `[{"n":1},{"n":2}]`, `"text"`,
	} {
		messages, err := transport.Parse([]byte(payload))
		require.NoError(t, err)
		assert.Equal(t, []transport.Message{{Body: payload}}, messages)
	}
}

func TestStreamRecordsAreGroupedByKey(t *testing.T) {
	for _, payload := range []string{
		`{"Records":[{"eventSource":"aws:dynamodb","dynamodb":{"Keys":{"pk":{"S":"a"},"sk":{"N":"1"}}}},
			{"eventSource":"aws:dynamodb","dynamodb":{"Keys":{"pk":{"S":"b"},"sk":{"N":"1"}}}},
			{"eventSource":"aws:dynamodb","dynamodb":{"Keys":{"sk":{"N":"1"}, "pk":{"S":"\u0061"}}}}]}`,
		`{"Records":[{"eventSource":"aws:kinesis","kinesis":{"partitionKey":"a"}},
			{"eventSource":"aws:kinesis","kinesis":{"partitionKey":"b"}},{"eventSource":"aws:kinesis","kinesis":{"partitionKey":"a"}}]}`,
		`[{"eventSource":"aws:kinesis","partitionKey":"a"},{"eventSource":"aws:kinesis","partitionKey":"b"},
			{"eventSource":"aws:kinesis","partitionKey":"a"}]`,
	} {
		messages, err := transport.Parse([]byte(payload))
		require.NoError(t, err)
		require.Len(t, messages, 3)
		assert.Equal(t, messages[0].Group, messages[2].Group)
		assert.NotEqual(t, messages[0].Group, messages[1].Group)
	}
}

func TestInvalidUTF8FailsOnlyItsOwnMessage(t *testing.T) {
	messages, err := transport.Parse([]byte(`{"Records":[{"messageId":"1","eventSource":"aws:sqs","body":"\ud83d"},
		{"messageId":"2","eventSource":"aws:sqs","body":"{}"}]}`))
	require.NoError(t, err)
	require.ErrorContains(t, messages[0].Err, "not valid UTF-8")
	assert.Equal(t, transport.Message{Body: "{}", QueueID: "2"}, messages[1])

	_, err = transport.UnwrapBody(`{"Type":"Notification","TopicArn":"t","Message":"\"\ud83d\""}`)
	require.ErrorContains(t, err, "not valid UTF-8")
}

func TestSNSConfirmationsAreNamedWithoutTheirToken(t *testing.T) {
	for _, messageType := range []string{"SubscriptionConfirmation", "UnsubscribeConfirmation"} {
		_, err := transport.UnwrapBody(`{"Type":"` + messageType + `","TopicArn":"t","Token":"secret","SubscribeURL":"secret","Message":"secret"}`)
		require.ErrorContains(t, err, "an SNS "+messageType)
		assert.NotContains(t, err.Error(), "secret")
	}
}
