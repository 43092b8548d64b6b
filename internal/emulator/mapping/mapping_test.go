package mapping_test

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/emulator/mapping"
	"github.com/dynabox/dynabox/internal/jsonvalue"
)

// These tests control the embedded database's clock. Backend-independent tests are in package conformance.
func TestMain(m *testing.M) {
	os.Unsetenv("DYNAMODB_ENDPOINT")
	m.Run()
}

// function records each batch as the first letters of its sort keys or message bodies. It reports the records whose
// letter is in failing as failed, in reverse order.
type function struct {
	batches []string
	records []jsonvalue.Value
	failing []string
}

func (fn *function) Invoke(_ context.Context, payload []byte) ([]byte, error) {
	batch, failures := "", []map[string]string{}
	var event struct{ Records []jsontext.Value }
	if err := json.Unmarshal(payload, &event); err != nil {
		return nil, err
	}
	for _, record := range event.Records {
		r := jsonvalue.Value(record)
		content, id := r.GetMember("body"), r.GetMember("messageId")
		if change := r.GetMember("dynamodb"); change != "" {
			content, id = change.GetMember("Keys").GetMember("sk").GetMember("S"), change.GetMember("SequenceNumber")
		}
		letter := content.UnquoteOrEmpty()[:1]
		if batch += letter; slices.Contains(fn.failing, letter) {
			failures = slices.Insert(failures, 0, map[string]string{"itemIdentifier": id.UnquoteOrEmpty()})
		}
		fn.records = append(fn.records, r)
	}
	fn.batches = append(fn.batches, batch)
	return json.Marshal(map[string][]map[string]string{"batchItemFailures": failures})
}

func pollMapping(t *testing.T, m mapping.Mapping, count int) (finishedCount int) {
	t.Helper()
	for range count {
		n, err := m.PollOnce(t.Context())
		require.NoError(t, err)
		finishedCount += n
	}
	return finishedCount
}

func TestInvalidResponseFailsEntireBatch(t *testing.T) {
	respondWith := func(reply string) mapping.FunctionFunc {
		return func(context.Context, []byte) ([]byte, error) { return []byte(reply), nil }
	}
	late := func(ctx context.Context, _ []byte) ([]byte, error) {
		<-ctx.Done()
		return nil, nil
	}
	for name, c := range map[string]struct {
		function      mapping.FunctionFunc
		timeout       time.Duration
		finishedCount int
	}{
		"no response":       {function: respondWith(``), finishedCount: 2},
		"null":              {function: respondWith(`null`), finishedCount: 2},
		"an empty response": {function: respondWith(`{}`), finishedCount: 2},
		"an empty list":     {function: respondWith(`{"batchItemFailures":[]}`), finishedCount: 2},
		"a null list":       {function: respondWith(`{"batchItemFailures":null}`), finishedCount: 2},
		"not JSON":          {function: respondWith(`{`)},
		"a wrong key":       {function: respondWith(`{"batchItemFailures":[{"id":"1"}]}`)},
		"an empty id":       {function: respondWith(`{"batchItemFailures":[{"itemIdentifier":""}]}`)},
		"a null id":         {function: respondWith(`{"batchItemFailures":[{"itemIdentifier":null}]}`)},
		"an unknown id":     {function: respondWith(`{"batchItemFailures":[{"itemIdentifier":"x"}]}`)},
		"an error":          {function: func(context.Context, []byte) ([]byte, error) { return nil, errors.New("no") }},
		"a panic":           {function: func(context.Context, []byte) ([]byte, error) { panic("no") }},
		"a timeout":         {function: late, timeout: time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			table := startTable(t)
			table.putItems("a", "b")
			stream := table.newMapping(c.function, mapping.StreamOptions{ReportBatchItemFailures: true, Timeout: c.timeout})
			q := addQueue(t, table.Endpoint, "queue")
			q.sendMessages("a", "b")
			queue := q.newMapping(c.function, mapping.QueueOptions{ReportBatchItemFailures: true, Timeout: c.timeout})

			for _, m := range []mapping.Mapping{stream, queue} {
				finishedCount, err := m.PollOnce(t.Context())
				assert.Equal(t, c.finishedCount, finishedCount)
				assert.Equal(t, c.finishedCount == 0, err != nil, err)
			}
			assert.Equal(t, 2-c.finishedCount, stream.CountBacklog())
			assert.Equal(t, 2-c.finishedCount, q.expireVisibilityTimeouts())
		})
	}
}

func TestRunContinuesAfterErrors(t *testing.T) {
	table := startTable(t)
	table.putItems("a")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var reported []error
	mapping.Run(ctx, table.newMapping(mapping.FunctionFunc(func(context.Context, []byte) ([]byte, error) {
		if len(reported) > 0 {
			stop()
		}
		return nil, errors.New("no")
	}), mapping.StreamOptions{}), func(err error) { reported = append(reported, err) })
	require.Len(t, reported, 1, "being stopped is not an error")
	assert.EqualError(t, reported[0], "the function failed: no")
}
