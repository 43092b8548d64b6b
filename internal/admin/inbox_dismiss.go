package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

func (p *SkipPlan) planDismissal(ctx context.Context, id, foreignType string) error {
	c := p.consumer
	entries, err := c.queryEntries(ctx, id)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if (p.record.Source == "" || p.record.Source == entry.Source) && foreignType == entry.ForeignType {
			return fmt.Errorf("consumer %s already has this event as %s", c.Name, convertInboxEntry(entry))
		}
	}
	found, err := p.findDismissalCandidates(ctx, id, foreignType)
	if err != nil {
		return err
	}
	if p.record.Source == "" {
		sources := listEventSources(found)
		if len(found) == 0 {
			sources = c.listSources()
		}
		if p.record.Source, err = getSingleSource(sources); err != nil {
			return err
		}
	}
	if err := p.checkDismissal(ctx, found); err != nil {
		return err
	}
	p.Action = fmt.Sprintf("make consumer %s acknowledge event %s of %s without applying it.", c.Name, id, p.record.Source)
	if len(found) > 0 {
		p.record.Subject, p.record.EventIDs = found[0].Subject, []string{found[0].ID}
	} else {
		// The writer's letter case is unknown. The stored format specifies lowercase.
		p.record.EventIDs = slices.Compact([]string{id, strings.ToLower(id)})
		p.Action += " The table has no event with that id, so check the spelling."
		if c.getKind(p.record.Source) == subscription.InOrder {
			p.Action += " If it is ahead of its subject's cursor, it can then never be applied, and the subject stays blocked: use --subject with --through."
		}
	}
	p.Consequence = "Its messages are acknowledged when they are redelivered."
	p.write = func(ctx context.Context) error {
		if err := c.inbox.DismissEvent(ctx, p.record, foreignType); err != nil {
			return err
		}
		return wrapCleanupErrors(p.deleteDismissedFailures(ctx, foreignType))
	}
	return nil
}

// findDismissalCandidates returns the stored events that have id, and then the failed ones: a dead letter outlives the history.
func (p *SkipPlan) findDismissalCandidates(ctx context.Context, id, foreignType string) ([]table.StoredEvent, error) {
	c, source := p.consumer, p.record.Source
	hasOneSource := source != "" || len(c.Subscriptions) == 1 // otherwise a later match could be another source's event
	found, err := c.findEvent(ctx, source, id, hasOneSource, p.onProgress)
	if err != nil {
		return nil, err
	}
	isStored := len(found) > 0
	failures, err := c.queryFailures(ctx, source, id)
	for _, f := range failures {
		if f.ForeignType == foreignType && f.Source != "" {
			found = append(found, table.StoredEvent{Envelope: events.Envelope{ID: f.EventID, Source: f.Source, Subject: f.Subject, Sequence: f.Sequence}})
		} else if !isStored {
			return nil, fmt.Errorf("that id belongs to an unreadable message, or to an event whose foreign type is %q; use inbox discard or --foreign-type", f.ForeignType)
		}
	}
	return found, err
}

// checkDismissal rejects an inbox record that the consumer would not read, or that would block a subject.
func (p *SkipPlan) checkDismissal(ctx context.Context, found []table.StoredEvent) error {
	c := p.consumer
	kind := c.getKind(p.record.Source)
	if kind == subscription.Latest {
		return fmt.Errorf("consumer %s keeps only a cursor for source %s; use --subject with --through", c.Name, p.record.Source)
	}
	if err := c.checkSource(p.record.Source); err != nil || len(found) == 0 || found[0].Sequence == 0 {
		return err
	}
	e := found[0]
	state, err := c.readSubjectState(ctx, e.Source, e.Subject, p.onProgress)
	isInOrder := kind == subscription.InOrder || state.cursor.Sequence > 0 || len(state.held) > 0
	if err == nil && isInOrder && e.Sequence > state.cursor.Sequence {
		return fmt.Errorf("the event is ahead of the cursor, which is at #%d, so dismissing it would block its subject; use --subject %s --through %d",
			state.cursor.Sequence, display.QuoteWord(e.Subject), e.Sequence)
	}
	return err
}

// PlanFailureSkip plans skipping an event that a consumer has a failure record of. It moves the cursor if the event is
// next in its subject, and otherwise dismisses the event.
func (d *Deployment) PlanFailureSkip(ctx context.Context, consumerName, id, reason string, onProgress ProgressFunc) (*SkipPlan, error) {
	c, err := d.openEventConsumer(ctx, consumerName, "inbox skip")
	if err != nil {
		return nil, err
	}
	entries, err := c.queryFailures(ctx, "", id)
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 {
		return nil, fmt.Errorf("consumer %s has %d failure records with id %q; exactly 1 is required", c.Name, len(entries), id)
	}
	e := entries[0]
	if e.Source == "" {
		return nil, errors.New("the message is unreadable, so it cannot be skipped; discard it")
	}
	options := SkipOptions{Consumer: c.Name, Source: e.Source, Reason: reason, EventID: e.EventID, ForeignType: e.ForeignType}
	if kind := c.getKind(e.Source); e.Sequence > 0 && (kind == subscription.InOrder || kind == subscription.Latest) {
		cursor, err := c.inbox.GetCursor(ctx, e.GetCursorID())
		if err != nil {
			return nil, err
		}
		if kind == subscription.InOrder && e.Sequence > cursor.Sequence+1 {
			return nil, fmt.Errorf("the event is %s, and the cursor is at #%d; apply or skip the events before it first",
				display.FormatPosition(e.Subject, e.Sequence), cursor.Sequence)
		}
		if e.Sequence == cursor.Sequence+1 || kind == subscription.Latest {
			options.EventID, options.ForeignType, options.Subject, options.Through = "", "", e.Subject, &e.Sequence
		}
	}
	return d.PlanSkip(ctx, options, onProgress)
}
