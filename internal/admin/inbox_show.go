package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

// InboxQuery selects a consumer's state for either EventID or Subject. With neither, it selects all recorded skips.
type InboxQuery struct {
	Consumer, EventID, Subject string
	Source                     string // inferred if empty
	// OnPartial receives the part of a subject's report that is read by key, before the search for its Failures. Its
	// Summary and Next omit what only that search can show. It may be nil.
	OnPartial func(InboxReport)
}

// InboxReport is a consumer's state for an event or a subject.
type InboxReport struct {
	Consumer string    `json:"consumer"`
	Summary  string    `json:"verdict"`
	Next     string    `json:"next,omitempty"` // the suggested command
	Inbox    []Receipt `json:"inbox,omitempty"`
	Failures []Failure `json:"failures,omitempty"`
	Cursor   *Cursor   `json:"cursor,omitempty"`
	Held     []Event   `json:"held,omitempty"`
	Skips    []Skip    `json:"skips"`
}

// Cursor is the last event that a consumer applied for a subject.
type Cursor struct {
	Source   string `json:"source"`
	Subject  string `json:"subject"`
	Sequence uint64 `json:"sequence"`
	ID       string `json:"id,omitempty"`
}

type inboxInspector struct {
	consumer
	report        InboxReport
	formatCommand func(words ...string) string
	onProgress    ProgressFunc
	onPartial     func(InboxReport)
}

// InspectInbox reports why a consumer applied, held or skipped an event, or where its cursor is for a subject.
func (d *Deployment) InspectInbox(ctx context.Context, query InboxQuery, onProgress ProgressFunc) (InboxReport, error) {
	if query.EventID != "" && query.Subject != "" {
		return InboxReport{}, UsageError("give an id or --subject, and not both")
	}
	c, err := d.openConsumer(ctx, query.Consumer)
	if err == nil && query.EventID+query.Subject != "" {
		err = d.rejectCaptureConsumer(c.output, "inbox show with an id or --subject")
	}
	if err != nil {
		return InboxReport{}, err
	}
	skips, err := c.inbox.QuerySkips(ctx, c.Name, query.Subject)
	inspector := inboxInspector{c, InboxReport{Consumer: c.Name, Skips: mapSlice(skips, convertSkip)}, d.FormatCommand, onProgress, query.OnPartial}
	switch {
	case err != nil:
	case query.EventID != "":
		err = inspector.inspectEvent(ctx, query.Source, query.EventID)
	case query.Subject != "":
		err = inspector.inspectSubject(ctx, events.Envelope{Source: query.Source, Subject: query.Subject})
	default:
		inspector.report.Summary = fmt.Sprintf("Consumer %s has %s.", c.Name, display.FormatCount(len(skips), "recorded skip"))
	}
	return inspector.report, err
}

func formatSkipCommand(formatCommand func(words ...string) string, id table.CursorID, sequence uint64) string {
	return formatCommand("inbox", "skip", id.Consumer, "--subject", id.Subject, "--source", id.Source, "--through", strconv.FormatUint(sequence, 10), "--reason", "WHY")
}

// inspectFailures reports whether the event has a failure record that is not stale.
func (i *inboxInspector) inspectFailures(ctx context.Context, source, id string) (bool, error) {
	entries, err := i.queryFailures(ctx, source, id)
	if err != nil {
		return false, err
	}
	failures, err := i.convertFailures(ctx, entries)
	if failures = slices.DeleteFunc(failures, func(f Failure) bool { return f.State == Resolved }); err != nil || len(failures) == 0 {
		return false, err
	}
	i.report.Failures, i.report.Summary = failures, fmt.Sprintf("Consumer %s has this event as %s.", i.Name, failures[0])
	if failures[0].State == DeadLettered {
		i.report.Next = "fix the cause, then " + i.formatCommand("inbox", "redrive", i.Name, id)
	}
	return true, nil
}

func (i *inboxInspector) inspectEvent(ctx context.Context, source, id string) error {
	r, allSkips := &i.report, i.report.Skips
	r.Skips = slices.DeleteFunc(slices.Clone(allSkips), func(s Skip) bool {
		return !slices.ContainsFunc(s.EventIDs, func(skippedID string) bool { return strings.EqualFold(skippedID, id) })
	})
	entries, err := i.queryEntries(ctx, id)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e table.InboxEntry) bool { return source != "" && e.Source != source })
	if r.Inbox = mapSlice(entries, convertInboxEntry); len(entries) > 0 {
		r.Summary = fmt.Sprintf("Consumer %s has this event as %s.", i.Name, r.Inbox[0])
		if slices.ContainsFunc(entries, func(e table.InboxEntry) bool { return e.Source != entries[0].Source }) {
			r.Summary += fmt.Sprintf(" That is the event of source %s; other sources use the id too, so select one with --source.", entries[0].Source)
		}
		if entries[0].Outcome == table.Leased {
			r.Summary += " A worker is running its effect, or crashed while running it."
			r.Next = i.formatCommand("inbox", "release", i.Name, id)
		}
		return nil
	}
	if hasFailure, err := i.inspectFailures(ctx, source, id); err != nil || hasFailure {
		return err
	}
	found, err := i.findEvent(ctx, source, id, source != "" || isUniqueID(id), i.onProgress)
	r.Summary = fmt.Sprintf("Consumer %s has no record of this event", i.Name)
	if err != nil || len(found) == 0 {
		r.Summary += ", and its table has no event with that id."
		return err
	}
	if _, err := getSingleSource(listEventSources(found)); err != nil {
		return err
	}
	e := found[0]
	switch kind := i.getKind(e.Source); {
	case e.State != table.StatePublished:
		r.Summary, r.Next = fmt.Sprintf("%s, which is still %s.", r.Summary, e.State), i.formatCommand("show", id)
	case len(i.Subscriptions) > 0 && !i.Matches(&e.Envelope):
		r.Summary += fmt.Sprintf(", and does not subscribe to type %s from %s on subject %s.", e.Type, e.Source, cmp.Or(e.Subject, "-"))
	case e.Sequence > 0 && kind != subscription.Once && kind != subscription.Effect:
		r.Skips = allSkips
		return i.inspectSubject(ctx, e.Envelope)
	default:
		r.Summary += ": it is queued, unless its inbox record has expired or it is only in the dead-letter or undelivered queue."
		r.Next = i.formatCommand("status")
	}
	return nil
}
