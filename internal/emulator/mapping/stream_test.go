package mapping_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/emulator/emulatortest"
	"github.com/dynabox/dynabox/internal/emulator/mapping"
	"github.com/dynabox/dynabox/internal/jsonvalue"
)

// table has a stream and a fake clock.
type table struct {
	*emulator.Endpoint
	t         *testing.T
	streamARN string
	elapsed   atomic.Int64
	padding   int // bytes added to each item
}

func startTable(t *testing.T) *table {
	t.Helper()
	t.Parallel()
	tb := &table{t: t}
	tb.Endpoint = emulatortest.StartEndpoint(t, emulator.Options{Now: tb.getTime})
	var err error
	tb.streamARN, err = tb.CreateTable(t.Context(), emulator.Table{})
	require.NoError(t, err)
	return tb
}

func (tb *table) getTime() time.Time           { return time.Unix(1_800_000_000, tb.elapsed.Load()) }
func (tb *table) advanceClock(d time.Duration) { tb.elapsed.Add(int64(d)) }

func (tb *table) putItems(sortKeys ...string) {
	tb.t.Helper()
	for _, sk := range sortKeys {
		_, err := dynamodb.NewFromConfig(tb.NewConfig()).PutItem(tb.t.Context(), &dynamodb.PutItemInput{
			TableName: new("outbox"),
			Item: map[string]types.AttributeValue{
				"pk": &types.AttributeValueMemberS{Value: "p"}, "sk": &types.AttributeValueMemberS{Value: sk},
				"padding": &types.AttributeValueMemberS{Value: strings.Repeat("x", tb.padding)},
			},
		})
		require.NoError(tb.t, err)
	}
}

func (tb *table) newMapping(fn mapping.Function, options mapping.StreamOptions) *mapping.Stream {
	tb.t.Helper()
	options.Now = tb.getTime
	m, err := mapping.NewStream(tb.NewConfig(), tb.streamARN, fn, options)
	require.NoError(tb.t, err)
	return m
}

func formatSortKeyFilter(matcher string) string {
	return `{"dynamodb":{"Keys":{"sk":{"S":[` + matcher + `]}}}}`
}

func TestRecordMatchingNoFilterIsSkipped(t *testing.T) {
	tb, fn := startTable(t), &function{}
	m := tb.newMapping(fn, mapping.StreamOptions{Filters: []string{formatSortKeyFilter(`"a"`), formatSortKeyFilter(`{"suffix":"!"}`)}})
	tb.putItems("a", "b", "c!")
	assert.Equal(t, 3, pollMapping(t, m, 1))
	tb.putItems("d")
	assert.Equal(t, 1, pollMapping(t, m, 2))
	assert.Equal(t, []string{"ac"}, fn.batches)

	_, err := mapping.NewStream(tb.NewConfig(), tb.streamARN, fn, mapping.StreamOptions{Filters: []string{`{"eventName":"INSERT"}`}})
	require.ErrorContains(t, err, "stream filter")
}

func TestTheLowestFailureIsTheCheckpoint(t *testing.T) {
	tb, fn := startTable(t), &function{failing: []string{"b", "d"}}
	m := tb.newMapping(fn, mapping.StreamOptions{ReportBatchItemFailures: true})
	tb.putItems("a", "b", "c", "d", "e")
	assert.Equal(t, 1, pollMapping(t, m, 1))
	tb.putItems("f")
	fn.failing = []string{"d"}
	assert.Equal(t, 2, pollMapping(t, m, 1))
	fn.failing = nil
	assert.Equal(t, 3, pollMapping(t, m, 3))
	assert.Equal(t, []string{"abcde", "bcde", "de", "f"}, fn.batches, "new records wait behind a retry")
}

func TestEachRecordExpiresByItsOwnAge(t *testing.T) {
	tb, fn := startTable(t), &function{failing: []string{"a"}}
	m := tb.newMapping(fn, mapping.StreamOptions{ReportBatchItemFailures: true, MaxRecordAge: 2 * time.Minute})
	tb.putItems("a")
	tb.advanceClock(time.Minute)
	tb.putItems("b")
	tb.advanceClock(time.Minute)
	pollMapping(t, m, 1)
	tb.advanceClock(time.Second)
	assert.Equal(t, 2, pollMapping(t, m, 2))
	assert.Equal(t, []string{"ab", "b"}, fn.batches)
}

func TestTrimmedPositionResumesAtTrimHorizon(t *testing.T) {
	tb, fn := startTable(t), &function{}
	m := tb.newMapping(fn, mapping.StreamOptions{})
	tb.putItems("a")
	pollMapping(t, m, 1)
	tb.putItems("b")
	tb.advanceClock(25 * time.Hour)
	tb.putItems("c")
	pollMapping(t, m, 2)
	assert.Equal(t, []string{"a", "c"}, fn.batches)
}

func TestAFailedReadLosesAndRepeatsNothing(t *testing.T) {
	tb, fn := startTable(t), &function{}
	m := tb.newMapping(fn, mapping.StreamOptions{})
	tb.putItems("a", "b")
	readCount := 0
	removeFault := tb.InjectFault(emulator.Fault{Kind: emulator.AccessDenied, Operation: "GetRecords", Match: func(emulator.Call) bool {
		readCount++
		return readCount > 1
	}})
	_, err := m.PollOnce(t.Context())
	require.ErrorContains(t, err, "AccessDenied")
	removeFault()
	tb.putItems("c")
	pollMapping(t, m, 2)
	assert.Equal(t, []string{"abc"}, fn.batches)
}

func TestAStreamBatchEndsAtSixMegabytes(t *testing.T) {
	tb, fn := startTable(t), &function{}
	tb.padding = 390 << 10
	tb.putItems(strings.Split("abcdefghijklmnop", "")...)
	pollMapping(t, tb.newMapping(fn, mapping.StreamOptions{}), 2)
	assert.Equal(t, []string{"abcdefghijklmno", "p"}, fn.batches)
}

// The embedded stream has one shard, and DynamoDB's have many.
func TestAChildShardWaitsForItsParent(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		switch in := jsonvalue.Value(body); {
		case in.GetMember("ShardIterator") != "": // each shard is closed, and holds one record named after it
			fmt.Fprintf(w, `{"Records":[{"dynamodb":{"SequenceNumber":"1","Keys":{"sk":{"S":%s}}}}]}`, in.GetMember("ShardIterator"))
		case in.GetMember("ShardId") != "":
			fmt.Fprintf(w, `{"ShardIterator":%s}`, in.GetMember("ShardId"))
		case in.GetMember("ExclusiveStartShardId") != "":
			fmt.Fprint(w, `{"StreamDescription":{"Shards":[{"ShardId":"parent"},{"ShardId":"other","ParentShardId":"trimmed"}]}}`)
		default:
			fmt.Fprint(w, `{"StreamDescription":{"Shards":[{"ShardId":"child","ParentShardId":"parent"}],"LastEvaluatedShardId":"child"}}`)
		}
	}))
	defer server.Close()
	cfg, fn := emulatortest.StartEndpoint(t).NewConfig(), &function{failing: []string{"p"}}
	cfg.BaseEndpoint = &server.URL
	m, err := mapping.NewStream(cfg, "stream", fn, mapping.StreamOptions{ReportBatchItemFailures: true})
	require.NoError(t, err)

	pollMapping(t, m, 2)
	fn.failing = nil
	pollMapping(t, m, 3)
	assert.Equal(t, []string{"p", "o", "p", "p", "c"}, fn.batches)
}
