package table

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"

	"github.com/dynabox/dynabox/events"
)

// State is the kind of item that stores an event.
type State string

// An event is both pending and published between the two writes of its settlement.
const (
	StatePending   State = "pending"
	StateParked    State = "parked"
	StatePublished State = "published"
)

func (s State) getPartition(shard int) string {
	return Prefix + string(s) + "#" + shardNames[shard]
}

// StoredEvent is a pending, parked or published item with its decoded envelope.
type StoredEvent struct {
	// Envelope has only the attributes in the key if the event is unreadable.
	events.Envelope
	Unreadable error
	CloudEvent string

	Key    Key
	State  State
	Since  time.Time // when it entered its state; zero if that is not known
	Reason string    // why it is parked

	item Item
}

func (t *Table) parseStoredEvent(state State, item Item) StoredEvent {
	e := StoredEvent{Key: t.parseKey(item), State: state, CloudEvent: parseString(item[attrCloudEvent]), Since: parseTime(item[attrAt]), item: item}
	if e.Envelope, e.Unreadable = (&Pending{CloudEvent: e.CloudEvent}).DecodeEnvelope(); e.Unreadable != nil {
		e.Envelope, _ = parseEnvelopeFromKey(e.Key)
	}
	switch state {
	case StateParked:
		if e.Reason = parseString(item[attrReason]); e.Reason == "" && e.Unreadable != nil {
			e.Reason = e.Unreadable.Error()
		}
		e.Reason = cmp.Or(e.Reason, "the item is too large to store the reason")
	case StatePending:
		e.Since = cmp.Or(parseTime(item[attrSince]), e.Time)
	}
	return e
}

// FormatText returns the stored event, or the whole item as DynamoDB JSON if its cloudevent attribute is missing or is
// not a string.
func (e StoredEvent) FormatText() string {
	if e.CloudEvent != "" {
		return e.CloudEvent
	}
	return string(e.MarshalItem())
}

// MarshalItem returns the whole item as DynamoDB JSON.
func (e StoredEvent) MarshalItem() []byte {
	text, _ := attributevalue.MarshalMapJSON(e.item) // it was decoded from such JSON
	return text
}

// GetShard returns the shard of an event that was listed.
func (e StoredEvent) GetShard() int {
	return slices.Index(shardNames[:], e.Key.Partition[strings.LastIndex(e.Key.Partition, "#")+1:])
}

// WithoutData returns a copy that references neither the event's text nor its item, so its size is small and bounded.
func (e StoredEvent) WithoutData() StoredEvent {
	e.Envelope, e.CloudEvent, e.item = cloneEnvelope(e.Envelope), "", nil
	return e
}

// cloneEnvelope copies the identifying attributes of a decoded envelope, whose strings are slices of the event's text.
func cloneEnvelope(e events.Envelope) events.Envelope {
	return events.Envelope{
		ID: strings.Clone(e.ID), Source: strings.Clone(e.Source), Type: strings.Clone(e.Type), Subject: strings.Clone(e.Subject),
		Time: e.Time, Sequence: e.Sequence, PreviousID: strings.Clone(e.PreviousID),
	}
}

// ReloadEvent reads an event again, with its data. It finds an event whose state has changed, and returns none if
// the event was deleted or has expired.
func (t *Table) ReloadEvent(ctx context.Context, e StoredEvent) ([]StoredEvent, error) {
	states := []State{e.State}
	switch e.State {
	case StatePending:
		states = append(states, StateParked)
	case StateParked:
		states = append(states, StatePending)
	}
	for _, state := range states {
		if item, err := t.getItem(ctx, Key{state.getPartition(e.GetShard()), e.Key.Sort}); err != nil {
			return nil, err
		} else if item != nil {
			return []StoredEvent{t.parseStoredEvent(state, item)}, nil
		}
	}
	return t.GetPublished(ctx, &e.Envelope)
}

// CompareSortKeys orders pending or parked events by subject, source, sequence and id.
func CompareSortKeys(a, b StoredEvent) int { return strings.Compare(a.Key.Sort, b.Key.Sort) }

// parseEnvelopeFromKey parses a pending or parked key. A malformed sort key is returned as the id.
func parseEnvelopeFromKey(key Key) (e events.Envelope, wellFormed bool) {
	if strings.Count(key.Sort, "#") != 3 {
		return events.Envelope{ID: key.Sort}, false
	}
	parts := splitKey(key.Sort, 4)
	sequence, _ := strconv.ParseUint(parts[2], 10, 64) // an invalid sequence fails the comparison below
	e = events.Envelope{Subject: parts[0], Source: parts[1], Sequence: sequence, ID: parts[3]}
	return e, GetPendingKey(&e).Sort == key.Sort
}

func (t *Table) queryEvents(ctx context.Context, state State, keys keyRange) iter.Seq2[StoredEvent, error] {
	return queryItems(ctx, t, keys, func(item Item) StoredEvent { return t.parseStoredEvent(state, item) })
}

// QueryEvents yields one shard's events in the order of their keys, starting after the sort key afterSort.
// A pageSize of 0 reads 1 MB at a time.
func (t *Table) QueryEvents(ctx context.Context, state State, shard int, afterSort string, pageSize int32) iter.Seq2[StoredEvent, error] {
	return t.queryEvents(ctx, state, keyRange{partition: state.getPartition(shard), afterSort: afterSort, pageSize: pageSize})
}

// QueryEventPage reads up to limit events of one shard, and at most 1 MB. next is the afterSort of the following page, and ""
// at the end of the shard.
func (t *Table) QueryEventPage(ctx context.Context, state State, shard int, afterSort string, limit int32) (page []StoredEvent, next string, err error) {
	items, next, err := t.queryPage(ctx, keyRange{partition: state.getPartition(shard), afterSort: afterSort, pageSize: limit})
	for _, p := range items {
		page = append(page, t.parseStoredEvent(state, p.item))
	}
	return page, next, err
}
