package admin

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

// appliedOrSuperseded is the outcome at a latest consumer, which stores a cursor and no inbox records.
const appliedOrSuperseded table.Outcome = "applied or superseded"

// Receipt is an event's state in one consumer.
type Receipt struct {
	Consumer   string        `json:"consumer"`
	Source     string        `json:"source"`
	Outcome    table.Outcome `json:"outcome"`
	At         time.Time     `json:"at,omitzero"`
	LeaseUntil time.Time     `json:"leaseUntil,omitzero"`
	Failure    *Failure      `json:"failure,omitempty"`
}

func convertInboxEntry(e table.InboxEntry) Receipt {
	return Receipt{e.Consumer, e.Source, e.Outcome, e.At, e.LeaseUntil, nil}
}

// String returns the outcome and its time.
func (r Receipt) String() string {
	switch {
	case r.Failure != nil:
		return r.Failure.String()
	case r.Outcome == Queued:
		return "queued (no delivery is recorded)"
	case r.Outcome == Waiting:
		return "waiting for its predecessor since " + display.FormatTime(r.At)
	}
	text := string(r.Outcome)
	if !r.At.IsZero() {
		text += " at " + display.FormatTime(r.At)
	}
	if r.Outcome == table.Leased {
		text += ", until " + display.FormatTime(r.LeaseUntil)
	}
	return text
}

// readReceipts returns the event's state in each consumer. Without a stack, it finds only inbox records.
func (r *SearchResult) readReceipts(ctx context.Context, e *table.StoredEvent) (receipts []Receipt, err error) {
	for _, inbox := range r.tables {
		entries, err := inbox.QueryInboxEntries(ctx, e.ID)
		if err != nil {
			return nil, err
		}
		entries = slices.DeleteFunc(entries, func(entry table.InboxEntry) bool { return e.Source != "" && entry.Source != e.Source })
		receipts = append(receipts, mapSlice(entries, convertInboxEntry)...)
	}
	for _, output := range r.deployment.outputs.Consumers {
		if slices.ContainsFunc(receipts, func(receipt Receipt) bool { return receipt.Consumer == output.Name }) {
			continue
		}
		inferred, err := newConsumer(output, r.tables[output.Table.Name]).inferReceipts(ctx, e)
		if err != nil {
			return nil, err
		}
		receipts = append(receipts, inferred...)
	}
	slices.SortStableFunc(receipts, func(a, b Receipt) int { return strings.Compare(a.Consumer, b.Consumer) })
	return receipts, nil
}

// inferReceipts derives the state of an event without an inbox record from its failure record, cursor and held item.
func (c consumer) inferReceipts(ctx context.Context, e *table.StoredEvent) ([]Receipt, error) {
	kind := c.getKind(e.Source)
	if kind == "" && e.Source != "" {
		return nil, nil
	}
	failures, err := c.queryFailures(ctx, e.Source, e.ID)
	if err != nil {
		return nil, err
	}
	var cursor table.Cursor
	cursorID := table.CursorID{Consumer: c.Name, Source: e.Source, Subject: e.Subject}
	isSelected := e.Type != "" && isSubscribed(c.Consumer, e)
	hasCursor := isSelected && e.Sequence > 0 && (kind == subscription.Latest || kind == subscription.InOrder)
	if hasCursor {
		if cursor, err = c.inbox.GetCursor(ctx, cursorID); err != nil {
			return nil, err
		}
	}
	receipt := Receipt{Consumer: c.Name, Source: e.Source, Outcome: Queued}
	switch isPassed := hasCursor && cursor.Sequence >= e.Sequence; {
	case kind == subscription.Latest && cursor.ID == e.ID:
		receipt.Outcome = table.Applied
	case len(failures) > 0:
		return mapSlice(failures, convertFailureToReceipt), nil
	case kind == subscription.Latest && isPassed:
		receipt.Outcome = appliedOrSuperseded
	case isPassed || !isSelected || e.State != table.StatePublished:
		return nil, nil
	case kind == subscription.InOrder && hasCursor:
		held, err := c.inbox.GetHeld(ctx, cursorID, e.Sequence)
		if err != nil {
			return nil, err
		}
		if held.Sequence > 0 {
			receipt.Outcome, receipt.At = Waiting, held.Since
		}
	}
	return []Receipt{receipt}, nil
}

func convertFailureToReceipt(entry table.FailureEntry) Receipt {
	failure := convertFailure(entry)
	return Receipt{Consumer: entry.Consumer, Source: entry.Source, Outcome: failure.State, At: entry.UpdatedAt, Failure: &failure}
}
