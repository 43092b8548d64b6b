package admin

import (
	"context"
	"strings"
	"time"

	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

// SubjectReport is the state of a subject's sequences.
type SubjectReport struct {
	Counters []SubjectCounter
	Cursors  []SubjectCursor
}

// SubjectCounter is the last ordered event that a source committed.
type SubjectCounter struct {
	Source string
	table.Counter
}

// SubjectCursor is the position of an in-order or latest consumer.
type SubjectCursor struct {
	Consumer, Source string
	Kind             subscription.Kind
	Sequence         uint64 // the last that was applied
	LastSequence     uint64 // the last that was committed; 0 if the counter is in another stack

	HeldCount   int
	HasMoreHeld bool
	HeldSince   time.Time
	// GapFrom and GapThrough are the sequences before the first held event, which the consumer waits for. They are 0 if there are none.
	GapFrom, GapThrough uint64
	// GapEventID is the id of the event at GapThrough, and GapFailure is its failure record, if it has one.
	GapEventID string
	GapFailure *Failure
}

// GetLag returns the number of committed events after the cursor.
func (c SubjectCursor) GetLag() uint64 { return max(c.LastSequence, c.Sequence) - c.Sequence }

// InspectSubject reads the counters and cursors of the sources of the stack's consumers and of knownEvents.
func (d *Deployment) InspectSubject(ctx context.Context, subject string, knownEvents []Event) (report SubjectReport, err error) {
	outboxes, err := d.openAllOutboxes(ctx)
	if err != nil {
		return report, err
	}
	counters := map[string]table.Counter{}
	for _, source := range d.listCandidateSources(mapSlice(knownEvents, func(e Event) string { return e.Source })) {
		for _, outbox := range outboxes {
			counter, err := outbox.GetCounter(ctx, source, subject)
			if err != nil {
				return report, err
			}
			if counter.Sequence > 0 {
				counters[source], report.Counters = counter, append(report.Counters, SubjectCounter{source, counter})
			}
		}
	}
	for _, output := range d.outputs.Consumers {
		inbox, err := d.openTable(ctx, output.Table)
		if err != nil {
			return report, err
		}
		for _, s := range output.Sources {
			if s.Kind != subscription.InOrder && s.Kind != subscription.Latest || !strings.HasPrefix(subject, s.SubjectPrefix) {
				continue
			}
			cursor, err := newConsumer(output, inbox).readSubjectCursor(ctx, table.CursorID{Consumer: output.Name, Source: s.Name, Subject: subject}, s.Kind, counters[s.Name])
			if err != nil {
				return report, err
			}
			if cursor.Sequence+cursor.LastSequence > 0 || cursor.HeldCount > 0 {
				report.Cursors = append(report.Cursors, cursor)
			}
		}
	}
	return report, nil
}

func (c consumer) readSubjectCursor(ctx context.Context, id table.CursorID, kind subscription.Kind, counter table.Counter) (SubjectCursor, error) {
	cursor, err := c.inbox.GetCursor(ctx, id)
	result := SubjectCursor{Consumer: c.Name, Source: id.Source, Kind: kind, Sequence: cursor.Sequence, LastSequence: counter.Sequence}
	if err != nil || kind != subscription.InOrder {
		return result, err
	}
	held, err := c.inbox.ListFirstHeld(ctx, id, cursor.Sequence, PageSize)
	if err != nil || len(held.Values) == 0 {
		return result, err
	}
	for _, entry := range held.Values {
		result.HeldSince = table.GetEarlierTime(result.HeldSince, entry.Since)
	}
	first := held.Values[0]
	result.HeldCount, result.HasMoreHeld = len(held.Values), held.Next != ""
	awaited, err := c.inbox.FindAwaitedSequence(ctx, id, cursor.Position, first.Sequence)
	if result.GapFrom, result.GapThrough, result.GapEventID = awaited, first.Sequence-1, first.Envelope.PreviousID; awaited == first.Sequence {
		result.GapThrough, result.GapEventID = awaited, first.Envelope.ID // the held event is next, and has not been applied
	}
	if err != nil || result.GapEventID == "" {
		return result, err
	}
	failures, err := c.queryFailures(ctx, id.Source, result.GapEventID)
	if len(failures) > 0 {
		result.GapFailure = new(convertFailure(failures[0]))
	}
	return result, err
}
