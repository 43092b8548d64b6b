package main

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/functions/shop"
	"github.com/dynabox/dynabox/internal/table"
)

// itemKind is a series of generated items. Within a partition, their sort keys increase with their indexes.
type itemKind uint8

const (
	pendingKind itemKind = iota
	parkedKind
	publishedKind
	deadLetterKind
	heldKind
	scheduleKind
	subjectKind
	itemKindCount
)

const (
	scaleConsumer     = "ledger"
	eventsPerSubject  = 4
	lastSequence      = "9"
	scheduleKeyPrefix = "key-"
	maxQueryBytes     = 1 << 20
	scaleLatency      = 5 * time.Millisecond
)

type generatedPartition struct {
	kind    itemKind
	indexes []int32
}

// generatedTable stores only the indexes of its items, because the emulator would need gigabytes for a million of each kind.
type generatedTable struct {
	outbox     *table.Table
	data       string
	firstTime  time.Time
	partitions map[string]*generatedPartition
}

func newGeneratedTable(outbox *table.Table, itemCount, dataBytes int) *generatedTable {
	g := &generatedTable{outbox, strconv.Quote(strings.Repeat("x", dataBytes)), time.Now().Add(-6 * time.Hour), map[string]*generatedPartition{}}
	for kind := range itemKindCount {
		for index := range itemCount {
			name := g.getKey(kind, index).Partition
			if g.partitions[name] == nil {
				g.partitions[name] = &generatedPartition{kind: kind}
			}
			g.partitions[name].indexes = append(g.partitions[name].indexes, int32(index))
		}
	}
	return g
}

func (g *generatedTable) newEnvelope(kind itemKind, index int) events.Envelope {
	at := g.firstTime.Add(time.Duration(index) * time.Millisecond)
	milliseconds, subjectIndex := at.UnixMilli(), index/eventsPerSubject
	if kind == pendingKind || kind == parkedKind {
		subjectIndex++ // so the first subject can be erased
	}
	return events.Envelope{
		ID:     fmt.Sprintf("%08x-%04x-7000-8%03x-%012x", milliseconds>>16, milliseconds&0xffff, uint8(kind), index),
		Source: shop.BillingSource, Type: "invoice.issued", Subject: formatSubject(subjectIndex), Time: at,
	}
}

func formatSubject(index int) string { return "account/" + strconv.Itoa(1e8+index) }

func newSchedulePointer(e *events.Envelope, index int) table.SchedulePointer {
	id := table.ScheduleID{Source: e.Source, Key: scheduleKeyPrefix + strconv.Itoa(index)}
	return table.SchedulePointer{ScheduleID: id, Version: e.ID, DueAt: e.Time, Subject: e.Subject}
}

func getHeldSequence(index int) uint64 { return uint64(2 + index%eventsPerSubject) }

func (g *generatedTable) getKey(kind itemKind, index int) table.Key {
	switch e := g.newEnvelope(kind, index); kind {
	case pendingKind:
		return table.GetPendingKey(&e)
	case parkedKind:
		key := table.GetPendingKey(&e)
		return table.Key{Partition: table.ParkedPrefix + strings.TrimPrefix(key.Partition, table.PendingPrefix), Sort: key.Sort}
	case publishedKind:
		return table.Key{Partition: fmt.Sprintf("%s%02d", table.PublishedPrefix, table.GetShard(e.Subject)), Sort: e.ID}
	case deadLetterKind:
		return table.InboxID{Consumer: scaleConsumer, Source: e.Source, EventID: e.ID}.GetFailureKey()
	case heldKind:
		return table.CursorID{Consumer: scaleConsumer, Source: e.Source, Subject: e.Subject}.GetHeldKey(getHeldSequence(index))
	case subjectKind:
		subject := formatSubject(index)
		return table.Key{Partition: fmt.Sprintf("%s%s#%02d", table.SubjectsPrefix, e.Source, table.GetShard(subject)), Sort: subject}
	default:
		return newSchedulePointer(&e, index).GetPointerKey()
	}
}

func newStringValue(text string) types.AttributeValue {
	return &types.AttributeValueMemberS{Value: text}
}

func (g *generatedTable) newKeyItem(key table.Key) table.Item {
	return table.Item{g.outbox.PartitionKey: newStringValue(key.Partition), g.outbox.SortKey: newStringValue(key.Sort)}
}

// encodeItem returns DynamoDB JSON. With isSchedule it returns the item that a schedule's pointer refers to.
func (g *generatedTable) encodeItem(kind itemKind, index int, isSchedule bool) jsontext.Value {
	e, item := g.newEnvelope(kind, index), g.newKeyItem(g.getKey(kind, index))
	if kind == subjectKind {
		return encodeAttributes(item)
	}
	if kind == heldKind {
		e.Sequence, e.PreviousID = getHeldSequence(index), g.newEnvelope(kind, max(index-1, 0)).ID
	}
	e.CorrelationID = "chain-" + strconv.Itoa(index/eventsPerSubject)
	text, _ := e.Encode(g.data) // the envelope is valid
	item["cloudevent"] = newStringValue(text)
	switch kind {
	case parkedKind:
		item["dynabox_reason"] = newStringValue("the entry was rejected")
	case deadLetterKind:
		item["dynabox_failure"] = newStringValue(`{"type":"invoice.issued","attempts":1,"error":"no such customer","deadLetteredAt":"2020-01-01T00:00:00Z"}`)
	case heldKind:
		item["dynabox_sequence"] = &types.AttributeValueMemberN{Value: strconv.FormatUint(getHeldSequence(index), 10)}
	case scheduleKind:
		for _, action := range g.outbox.NewSchedulePuts(newSchedulePointer(&e, index), text, table.Unordered) {
			if _, hasEvent := action.Put.Item["cloudevent"]; hasEvent == isSchedule {
				item = action.Put.Item
			}
		}
	default:
	}
	return encodeAttributes(item)
}

func encodeAttributes(item table.Item) jsontext.Value {
	text, _ := attributevalue.MarshalMapJSON(item) // strings and numbers cannot fail
	return text
}

type stringAttributes map[string]struct{ S string }

// readRequest has the parameters of Query, GetItem and BatchGetItem that package table sets.
type readRequest struct {
	ExpressionAttributeValues, ExclusiveStartKey, Key stringAttributes
	ScanIndexForward                                  *bool
	Limit                                             int
	RequestItems                                      map[string]struct{ Keys []stringAttributes }
}

type readResponse struct {
	Items            []jsontext.Value            `json:",omitzero"`
	LastEvaluatedKey jsontext.Value              `json:",omitzero"`
	Item             jsontext.Value              `json:",omitzero"`
	Responses        map[string][]jsontext.Value `json:",omitzero"`
}

// queryPartition reads a page of the items of p whose indexes are below itemCount.
func (g *generatedTable) queryPartition(p *generatedPartition, itemCount int, in readRequest) (out readResponse) {
	indexes := p.indexes[:sort.Search(len(p.indexes), func(i int) bool { return int(p.indexes[i]) >= itemCount })]
	countBefore := func(sortKey string) int {
		return sort.Search(len(indexes), func(i int) bool { return g.getKey(p.kind, int(indexes[i])).Sort >= sortKey })
	}
	prefix := in.ExpressionAttributeValues[":prefix"].S
	indexes = indexes[countBefore(prefix):countBefore(prefix+"\xff")]
	if last, isSet := in.ExpressionAttributeValues[":last"]; isSet {
		indexes = indexes[:countBefore(last.S+"\x00")]
	}
	start, hasStart := in.ExclusiveStartKey[g.outbox.SortKey]
	candidates := slices.All(indexes[countBefore(start.S+"\x00"):])
	if in.ScanIndexForward != nil && !*in.ScanIndexForward {
		if hasStart {
			indexes = indexes[:countBefore(start.S)]
		}
		candidates = slices.Backward(indexes)
	}
	pageBytes := 0
	for _, index := range candidates {
		item := g.encodeItem(p.kind, int(index), false)
		if out.Items, pageBytes = append(out.Items, item), pageBytes+len(item); len(out.Items) == in.Limit || pageBytes >= maxQueryBytes {
			out.LastEvaluatedKey = encodeAttributes(g.newKeyItem(g.getKey(p.kind, int(index))))
			break
		}
	}
	return out
}

// getItem returns nil unless key is that of a generated item with an index below itemCount.
func (g *generatedTable) getItem(key stringAttributes, itemCount int) jsontext.Value {
	partition, sortKey := key[g.outbox.PartitionKey].S, key[g.outbox.SortKey].S
	if index, err := strconv.Atoi(strings.TrimPrefix(sortKey, scheduleKeyPrefix)); err == nil && index < itemCount && strings.HasPrefix(partition, table.SchedulePrefix) {
		return g.encodeItem(scheduleKind, index, true)
	}
	if strings.HasPrefix(partition, table.CounterPrefix+shop.BillingSource) { // every subject is retained
		item := g.newKeyItem(table.Key{Partition: partition, Sort: sortKey})
		item["dynabox_kind"], item["dynabox_sequence"] = newStringValue(string(table.Retained)), &types.AttributeValueMemberN{Value: lastSequence}
		return encodeAttributes(item)
	}
	if p := g.partitions[partition]; p != nil {
		in := readRequest{ExpressionAttributeValues: stringAttributes{":prefix": {sortKey}, ":last": {sortKey}}}
		if items := g.queryPartition(p, itemCount, in).Items; len(items) > 0 {
			return items[0]
		}
	}
	return nil
}

// generatedEndpoint serves the first itemCount items of each kind, and passes the requests for other data to next.
type generatedEndpoint struct {
	*generatedTable
	itemCount   int
	next        http.Handler
	readCount   atomic.Int64 // the items that queries returned, and the keys that were requested
	onReadLimit func()       // called for each request once readCount has reached maxScaleReads
}

func (e *generatedEndpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	time.Sleep(scaleLatency)
	body, err := io.ReadAll(r.Body)
	var in readRequest
	var out readResponse
	isGenerated, readCount := false, 0
	switch _, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), "DynamoDB_20120810."); {
	case err != nil || json.Unmarshal(body, &in) != nil:
	case operation == "Query":
		if p := e.partitions[in.ExpressionAttributeValues[":pk"].S]; p != nil {
			out = e.queryPartition(p, e.itemCount, in)
			isGenerated, readCount = true, len(out.Items)
		}
	case operation == "GetItem":
		out.Item = e.getItem(in.Key, e.itemCount)
		isGenerated, readCount = out.Item != nil, 1
	case operation == "BatchGetItem": // the commands read no item of the emulator in batches
		out.Responses, isGenerated = map[string][]jsontext.Value{}, true
		for _, key := range in.RequestItems[e.outbox.Name].Keys {
			if item := e.getItem(key, e.itemCount); item != nil {
				out.Responses[e.outbox.Name] = append(out.Responses[e.outbox.Name], item)
			}
			readCount++
		}
	}
	if e.readCount.Add(int64(readCount)) >= maxScaleReads {
		e.onReadLimit()
	}
	if isGenerated {
		_ = json.MarshalWrite(w, out) // fails only if the process has been stopped
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	e.next.ServeHTTP(w, r)
}
