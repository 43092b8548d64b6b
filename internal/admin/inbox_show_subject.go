package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

// inspectSubject reports on e.Subject, and also on e itself unless e.ID is empty.
func (i *inboxInspector) inspectSubject(ctx context.Context, e events.Envelope) error {
	state, err := i.readSubjectState(ctx, e.Source, e.Subject, i.onProgress)
	if err != nil {
		return err
	}
	r := &i.report
	r.Cursor = &Cursor{state.Source, e.Subject, state.cursor.Sequence, state.cursor.ID}
	r.Skips = slices.DeleteFunc(r.Skips, func(s Skip) bool { return s.Source != state.Source || s.Subject != e.Subject })
	for _, held := range state.held {
		if held.Sequence > state.cursor.Sequence {
			r.Held = append(r.Held, convertEnvelope(held.Envelope, held.Since))
		}
	}
	awaited := state.cursor.Sequence + 1
	if len(r.Held) > 0 {
		if awaited, err = i.inbox.FindAwaitedSequence(ctx, state.CursorID, state.cursor.Position, r.Held[0].Sequence); err != nil {
			return err
		}
	}
	keyedFailures, err := i.readAwaitedFailures(ctx, state, awaited)
	if err != nil {
		return err
	}
	if i.onPartial != nil {
		r.Summary, r.Next = i.describeWait(state.CursorID, awaited, keyedFailures, false)
		r.Summary = i.describeOrderedEvent(e) + r.Summary
		i.onPartial(*r)
	}
	entries, err := i.searchSubjectFailures(ctx, state.CursorID, i.onProgress)
	if err != nil {
		return err
	}
	r.Failures, err = i.convertFailures(ctx, entries)
	r.Summary, r.Next = i.describeWait(state.CursorID, awaited, append(keyedFailures, r.Failures...), true)
	r.Summary = i.describeOrderedEvent(e) + r.Summary
	return err
}

// readAwaitedFailures reads by key the failures of the awaited sequence, if a held event has that event's id. After a
// restore of the producer's table, the failed event can have another id, so an empty result is not conclusive.
func (i *inboxInspector) readAwaitedFailures(ctx context.Context, state subjectState, awaited uint64) ([]Failure, error) {
	var awaitedID string
	for _, held := range state.held {
		switch held.Sequence {
		case awaited:
			awaitedID = held.Envelope.ID
		case awaited + 1:
			awaitedID = cmp.Or(awaitedID, held.Envelope.PreviousID)
		}
	}
	if awaitedID == "" {
		return nil, nil
	}
	entries, err := i.queryFailures(ctx, state.Source, awaitedID)
	if err != nil {
		return nil, err
	}
	return i.convertFailures(ctx, entries)
}

// describeWait returns the report's Summary and Next. Unless hasAllFailures, it does not conclude that the awaited
// event has no failure record.
func (i *inboxInspector) describeWait(id table.CursorID, awaited uint64, failures []Failure, hasAllFailures bool) (summary, next string) {
	r, position, skipCommand := &i.report, display.FormatPosition(id.Subject, awaited), formatSkipCommand(i.formatCommand, id, awaited)
	switch index := slices.IndexFunc(failures, func(f Failure) bool { return f.Sequence == awaited && f.State != Resolved }); {
	case index >= 0:
		if next = "fix the cause"; failures[index].State == DeadLettered {
			next = i.formatCommand("inbox", "redrive", i.Name, failures[index].ID)
		}
		return fmt.Sprintf("Consumer %s waits for %s, which is %s.", i.Name, position, failures[index]), next + "; or skip it with " + skipCommand
	case len(r.Held) == 0 && r.Cursor.Sequence == 0:
		return fmt.Sprintf("Consumer %s has no cursor on %s, and holds none of its events.", i.Name, id.Subject), ""
	case len(r.Held) == 0:
		return fmt.Sprintf("Consumer %s is at %s, and holds nothing.", i.Name, display.FormatPosition(id.Subject, r.Cursor.Sequence)), ""
	case !hasAllFailures:
		return fmt.Sprintf("Consumer %s waits for %s.", i.Name, position), ""
	case r.Held[0].Sequence == awaited:
		return fmt.Sprintf("Consumer %s holds %s, which is next: its message has not been redelivered yet.", i.Name, position),
			"if its message has expired, " + i.formatCommand("replay", "--subject", id.Subject, "--consumer", i.Name)
	}
	return fmt.Sprintf("Consumer %s waits for %s, which has not arrived.", i.Name, position),
		fmt.Sprintf("find it with %s; or skip it with %s", i.formatCommand("show", "--subject", id.Subject), skipCommand)
}

// describeOrderedEvent returns a sentence followed by a space, or "" if e.ID is empty.
func (i *inboxInspector) describeOrderedEvent(e events.Envelope) string {
	var status string
	switch cursor := i.report.Cursor; {
	case e.ID == "":
		return ""
	case cursor.ID == e.ID:
		status = "the last that was applied"
	case slices.ContainsFunc(i.report.Held, func(held Event) bool { return held.ID == e.ID }):
		status = "is waiting, and is held"
	case e.Sequence > cursor.Sequence:
		status = "and is queued, with no recorded delivery"
	case i.getKind(e.Source) == subscription.Latest:
		status = "and was applied or superseded"
	default:
		status = "behind the cursor with no record: it was superseded or skipped, or precedes the consumer's start time"
	}
	return fmt.Sprintf("This event is %s, %s. ", display.FormatPosition(e.Subject, e.Sequence), status)
}
