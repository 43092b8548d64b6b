package relay_test

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/awsclient"
	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/emulator/dynamo"
	"github.com/dynabox/dynabox/internal/jsonvalue"
	"github.com/dynabox/dynabox/internal/manifest/metrics"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/internal/table"
)

const (
	tableName          = "outbox"
	busARN             = "arn:aws:events:eu-west-1:123456789012:event-bus/orders"
	destinationLatency = 20 * time.Millisecond
	secret             = "4111111111111111" // in every event's data, and so never in a log
)

var errOutage = errors.New("service unavailable")

type fakeDestination struct {
	limits destination.Limits

	mu        sync.Mutex
	latency   time.Duration
	missing   bool // Confirm fails, and Publish drops what it accepts
	failCall  func([]destination.Entry) error
	failEntry func(id string) error
	calls     int
	confirms  int
	accepted  []destination.Entry
}

func getEntryID(entry destination.Entry) string { return parseID(entry.Body) }

func (b *fakeDestination) Limits() destination.Limits { return b.limits }

func (*fakeDestination) Close() error { return nil }

func (b *fakeDestination) Confirm(context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.confirms++; b.missing {
		return errors.New("no such bus")
	}
	return nil
}

func (b *fakeDestination) Publish(ctx context.Context, entries []destination.Entry) ([]error, error) {
	if err := awsclient.Sleep(ctx, b.latency); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls++
	size := 0
	for _, entry := range entries {
		size += entry.Size()
	}
	if len(entries) > b.limits.MaxEntries || size > b.limits.MaxBytes {
		panic("a call exceeds the destination's limits")
	}
	if b.failCall != nil {
		if err := b.failCall(entries); err != nil {
			return nil, err
		}
	}
	results := make([]error, len(entries))
	for i, entry := range entries {
		if b.failEntry != nil {
			results[i] = b.failEntry(getEntryID(entry))
		}
		if results[i] == nil && !b.missing {
			b.accepted = append(b.accepted, entry)
		}
	}
	return results, nil
}

// fixture is a table, a destination and a relay, on a virtual clock.
type fixture struct {
	*testing.T
	db           *faultyTable
	destination  *fakeDestination
	table        *table.Table
	relay        *relay.Relay
	log, metrics bytes.Buffer
}

func runFixture(t *testing.T, test func(f *fixture)) {
	runFixtureWithLimits(t, destination.Limits{MaxEntries: 10, MaxBytes: 1 << 20}, test)
}

func runFIFOFixture(t *testing.T, test func(f *fixture)) {
	runFixtureWithLimits(t, destination.Limits{MaxEntries: 10, MaxBytes: 1 << 20, Ordered: true, Deduplicates: true}, test)
}

func runFixtureWithLimits(t *testing.T, limits destination.Limits, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, limits)
		f.deployRelay(busARN, 0)
		test(f)
		require.NotContains(t, f.log.String()+f.metrics.String(), secret)
	})
}

func newFixture(t *testing.T, limits destination.Limits) *fixture {
	f := &fixture{T: t, destination: &fakeDestination{limits: limits, latency: destinationLatency}}
	client, err := dynamo.NewClient(dynamo.ClientOptions{TableName: tableName, PartitionKey: "pk", SortKey: "sk", TTLAttribute: "ttl"})
	require.NoError(t, err)
	f.db = &faultyTable{Client: client, calls: map[string]int{}}
	f.table, err = table.New(f.db, table.Schema{Name: tableName})
	require.NoError(t, err)
	return f
}

func (f *fixture) deployRelay(destination string, history relay.History) {
	f.relay = relay.New(relay.Config{
		Table: f.table, Destination: f.destination, Address: destination, History: history,
		Logger: slog.New(slog.NewJSONHandler(&f.log, nil)), Metrics: &f.metrics,
	})
}

func (f *fixture) commitData(e events.Envelope, data string) table.Item {
	e.Source, e.Type = "shop", "order.placed"
	cloudEvent, err := e.Encode(data)
	require.NoError(f, err)
	put, err := f.table.NewPendingPut(&e, cloudEvent)
	require.NoError(f, err)
	f.putItem(put.Put.Item)
	return put.Put.Item
}

func (f *fixture) commitEnvelope(e events.Envelope) table.Item {
	return f.commitData(e, `{"card":"`+secret+`"}`)
}

// commitEvents adds unordered events, with the ids name0, name1…
func (f *fixture) commitEvents(name string, count int) (items []table.Item) {
	for i := range count {
		items = append(items, f.commitEnvelope(events.Envelope{ID: name + strconv.Itoa(i), Time: time.Now()}))
	}
	return items
}

// commitOrdered adds a subject's events, with the ids subject/1, subject/2…
func (f *fixture) commitOrdered(subject string, count int) (items []table.Item) {
	previous := ""
	for sequence := range uint64(count) {
		id := fmt.Sprint(subject, "/", sequence+1)
		items = append(items, f.commitEnvelope(events.Envelope{
			ID: id, Subject: subject, Sequence: sequence + 1, PreviousID: previous, Time: time.Now(),
		}))
		previous = id
	}
	return items
}

func (f *fixture) putItem(item table.Item) {
	_, err := f.db.Client.PutItem(f.Context(), &dynamodb.PutItemInput{TableName: new(tableName), Item: item})
	require.NoError(f, err)
}

func (f *fixture) listItems(partitionPrefix string) []table.Item {
	return slices.DeleteFunc(f.db.ListItems(), func(item table.Item) bool { return !strings.HasPrefix(getString(item["pk"]), partitionPrefix) })
}

// setAttribute changes both item and its stored copy.
func (f *fixture) setAttribute(item table.Item, name, value string) {
	item[name] = newString(value)
	f.putItem(item)
}

func (f *fixture) corruptEvent(item table.Item) {
	f.setAttribute(item, "cloudevent", `{"data":"`+secret)
}

// encodeDefaultBatch numbers the records from 98, so that their sequence numbers differ in length.
func encodeDefaultBatch(items []table.Item) []byte { return encodeBatch(items, 98) }

func encodeBatch(items []table.Item, firstSequenceNumber int) []byte {
	records := []any{}
	for i, item := range items {
		image := map[string]any{}
		for name, value := range item {
			image[name] = map[string]string{"S": getString(value)}
		}
		records = append(records, map[string]any{"eventName": "INSERT", "dynamodb": map[string]any{
			"Keys": map[string]any{"pk": image["pk"], "sk": image["sk"]}, "NewImage": image, "SequenceNumber": strconv.Itoa(firstSequenceNumber + i),
		}})
	}
	payload, _ := json.Marshal(map[string]any{"Records": records})
	return payload
}

// invokeRelay invokes the relay, and returns the sequence number that it reports as failed, if any.
func (f *fixture) invokeRelay(items ...table.Item) string {
	ctx, cancel := context.WithTimeout(f.Context(), relay.Timeout)
	defer cancel()
	response, err := f.relay.Invoke(ctx, encodeDefaultBatch(items))
	require.NoError(f, err)
	require.NoError(f, ctx.Err(), "the relay overran its deadline")
	return f.parseFailure(response)
}

func (f *fixture) parseFailure(response []byte) string {
	var failures []map[string]string
	require.NoError(f, json.Unmarshal([]byte(jsonvalue.Value(response).GetMember("batchItemFailures")), &failures))
	require.NotNil(f, failures)
	return append(failures, nil)[0]["itemIdentifier"]
}

func parseID(cloudEvent string) string {
	return jsonvalue.Value(cloudEvent).GetMember("id").UnquoteOrEmpty()
}

func (f *fixture) invokeSweeperWithTimeout(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(f.Context(), timeout)
	defer cancel()
	f.metrics.Reset()
	_, err := relay.Sweeper{Relay: f.relay}.Invoke(ctx, nil)
	require.NoError(f, ctx.Err(), "the sweeper overran its deadline")
	return err
}

func (f *fixture) invokeSweeper() error { return f.invokeSweeperWithTimeout(relay.SweeperTimeout) }

// getMetric returns a value of the last metric line, or -1 if it has none.
func (f *fixture) getMetric(name metrics.Name) float64 {
	lines := strings.Split(strings.TrimSpace(f.metrics.String()), "\n")
	if value, err := strconv.ParseFloat(string(jsonvalue.Value(lines[len(lines)-1]).GetMember(string(name))), 64); err == nil {
		return value
	}
	return -1
}

// listSentIDs returns the ids that start with prefix, in the order in which the destination accepted them.
func (f *fixture) listSentIDs(prefix string) (ids []string) {
	for _, entry := range f.destination.accepted {
		if id := getEntryID(entry); strings.HasPrefix(id, prefix) {
			ids = append(ids, id)
		}
	}
	return ids
}

func listIDs(items ...table.Item) (ids []string) {
	for _, item := range items {
		ids = append(ids, parseID(getString(item["cloudevent"])))
	}
	return ids
}

func (f *fixture) listPending() []table.Item   { return f.listItems(table.PendingPrefix) }
func (f *fixture) listParked() []table.Item    { return f.listItems(table.ParkedPrefix) }
func (f *fixture) listPublished() []table.Item { return f.listItems(table.PublishedPrefix) }

// retryParked does what the operator's command does with the only parked item.
func (f *fixture) retryParked(original table.Item) table.Item {
	require.Len(f, f.listParked(), 1)
	parked := f.listParked()[0]
	_, err := f.db.DeleteItem(f.Context(), &dynamodb.DeleteItemInput{TableName: new(tableName), Key: table.Item{"pk": parked["pk"], "sk": parked["sk"]}})
	require.NoError(f, err)
	item := maps.Clone(original)
	item["dynabox_since"] = newString(time.Now().UTC().Format(time.RFC3339))
	f.putItem(item)
	return item
}

func failOn(id string, err error) func(string) error {
	return func(sent string) error {
		if sent == id {
			return err
		}
		return nil
	}
}

func failCallsContaining(id string, err error) func([]destination.Entry) error {
	return func(entries []destination.Entry) error {
		if slices.ContainsFunc(entries, func(e destination.Entry) bool { return getEntryID(e) == id }) {
			return err
		}
		return nil
	}
}
