package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

func (p *SkipPlan) planCursorMove(ctx context.Context, isReset bool) error {
	c := p.consumer
	state, err := c.readSubjectState(ctx, p.record.Source, p.record.Subject, p.onProgress)
	if err != nil {
		return err
	}
	if kind := c.getKind(state.Source); kind == subscription.Once || kind == subscription.Effect {
		return fmt.Errorf("consumer %s keeps no cursor for source %s; dismiss an event by its id", c.Name, state.Source)
	}
	// A cursor ahead of the producer's counter would skip future events.
	counter, err := c.inbox.GetCounter(ctx, state.Source, state.Subject)
	if err != nil {
		return err
	}
	if counter.Sequence > 0 && p.record.To > counter.Sequence {
		return fmt.Errorf("the subject's last event is %s, so the cursor cannot go to #%d", display.FormatPosition(state.Subject, counter.Sequence), p.record.To)
	}
	p.record.CursorID, p.record.From = state.CursorID, state.cursor.Sequence
	p.Action = fmt.Sprintf("move consumer %s on %s of %s from #%d to #%d", c.Name, state.Subject, state.Source, p.record.From, p.record.To)
	if isReset {
		p.planCursorReset(state)
	} else if err := p.planCursorAdvance(ctx, state); err != nil {
		return err
	}
	if state.cursor.Sequence == 0 && len(state.held) == 0 {
		p.Action += " The consumer has no cursor and no held event for this subject, so check the spelling."
	}
	return nil
}

func (p *SkipPlan) planCursorReset(state subjectState) {
	p.Action += fmt.Sprintf(", and delete its %s.", display.FormatCount(len(state.held), "held event"))
	switch {
	case p.record.To > p.record.From:
		p.Action += " It will never apply the events in between."
	case p.record.To < p.record.From:
		p.Action += " Move backward only if the producer reuses those sequences. Otherwise an in-order consumer blocks there, " +
			"and a latest consumer lets an old event overwrite a newer one."
	}
	p.Consequence = "The subject resumes as its messages arrive. Replay any held event whose message has expired."
	p.write = func(ctx context.Context) error {
		// Held events are deleted first, or one from before a restore could be applied as the successor.
		if err := p.deleteHeldThrough(ctx, math.MaxUint64); err != nil {
			return err
		}
		if err := p.consumer.inbox.SkipCursor(ctx, p.record, state.cursor.Position, table.Position{Sequence: p.record.To}); err != nil {
			return err
		}
		return wrapCleanupErrors(p.deletePassedFailures(ctx))
	}
}

func (p *SkipPlan) planCursorAdvance(ctx context.Context, state subjectState) error {
	c, from, to := p.consumer, p.record.From, p.record.To
	if to <= from {
		return fmt.Errorf("consumer %s is already at %s; to move it back, use --set-cursor", c.Name, display.FormatPosition(state.Subject, from))
	}
	ids, err := p.findSkippedIDs(ctx, state)
	if err != nil {
		return err
	}
	for _, sequence := range slices.Sorted(maps.Keys(ids)) {
		receipt, err := c.inbox.GetInboxRecord(ctx, table.InboxID{Consumer: c.Name, Source: state.Source, EventID: ids[sequence]})
		if err != nil {
			return err
		}
		if receipt.Outcome == "" {
			p.record.EventIDs = append(p.record.EventIDs, ids[sequence])
		}
	}
	p.Action += fmt.Sprintf(". It will never apply the %s in between.", display.FormatCount(int(min(to-from, 1<<62)), "event"))
	if unknownCount := to - from - uint64(len(ids)); unknownCount > 0 {
		p.Action += fmt.Sprintf(" The ids of %d are not known; if they arrive, they become dead letters.", unknownCount)
	}
	if p.Consequence = "The subject resumes with its next event."; p.queue == nil {
		p.Consequence = "Held events are applied when one of the subject's messages is delivered, within 25 minutes unless all have expired."
	}
	p.write = func(ctx context.Context) error {
		if err := c.inbox.SkipCursor(ctx, p.record, state.cursor.Position, table.Position{Sequence: to, ID: ids[to]}); err != nil {
			return err
		}
		return wrapCleanupErrors(p.deleteHeldThrough(ctx, to), p.deletePassedFailures(ctx), p.sendNextHeld(ctx))
	}
	return nil
}

// findSkippedIDs returns the known ids of the skipped events, by sequence. Held events take precedence.
func (p *SkipPlan) findSkippedIDs(ctx context.Context, state subjectState) (map[uint64]string, error) {
	ids := map[uint64]string{}
	addIDs := func(e events.Envelope) {
		for sequence, id := range map[uint64]string{e.Sequence: e.ID, e.Sequence - 1: e.PreviousID} {
			if e.Source == state.Source && e.Sequence > 0 && p.isPassed(sequence) && id != "" {
				ids[sequence] = cmp.Or(ids[sequence], id)
			}
		}
	}
	for _, held := range slices.Backward(state.held) { // the cursor must match the successor's previousid
		addIDs(held.Envelope)
	}
	failures, err := p.consumer.searchSubjectFailures(ctx, state.CursorID, p.onProgress)
	if err != nil {
		return nil, err
	}
	for _, failure := range failures {
		addIDs(events.Envelope{ID: failure.EventID, Source: failure.Source, Sequence: failure.Sequence})
	}
	if uint64(len(ids)) == p.record.To-p.record.From {
		return ids, nil
	}
	found, err := findSubject(ctx, p.consumer.inbox, SearchOptions{Subject: state.Subject}, p.onProgress)
	for _, e := range slices.Backward(found) {
		addIDs(e.Envelope)
	}
	return ids, err
}
