package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
)

// consumer is a consumer with the table of its inbox. Without a stack, only its name is known.
type consumer struct {
	subscription.Consumer
	output stackoutput.Consumer
	inbox  *table.Table
}

func newConsumer(output stackoutput.Consumer, inbox *table.Table) consumer {
	return consumer{output.GetDeclaration(), output, inbox}
}

// ListConsumerNames returns the names of the stack's consumers.
func (d *Deployment) ListConsumerNames() []string {
	return mapSlice(d.outputs.Consumers, func(c stackoutput.Consumer) string { return c.Name })
}

// ListInOrderConsumerNames returns the names of the stack's consumers that can hold events.
func (d *Deployment) ListInOrderConsumerNames() (names []string) {
	for _, output := range d.outputs.Consumers {
		if output.GetDeclaration().HasKind(subscription.InOrder) {
			names = append(names, output.Name)
		}
	}
	return slices.Compact(names)
}

func (d *Deployment) findConsumerOutput(name string) (stackoutput.Consumer, error) {
	if d.Stack == "" {
		return stackoutput.Consumer{Name: name}, nil
	}
	matches := slices.DeleteFunc(slices.Clone(d.outputs.Consumers), func(c stackoutput.Consumer) bool { return c.Name != name })
	if len(matches) == 0 {
		return stackoutput.Consumer{}, fmt.Errorf("stack %s has no consumer %q; its consumers are: %s", d.Stack, name, display.FormatList(d.ListConsumerNames()))
	}
	if len(matches) > 1 {
		matches = slices.DeleteFunc(matches, func(c stackoutput.Consumer) bool { return c.Table.Name != d.Table })
	}
	if len(matches) != 1 {
		return stackoutput.Consumer{}, fmt.Errorf("stack %s has several consumers named %q; select one with --table", d.Stack, name)
	}
	return matches[0], nil
}

func (d *Deployment) openConsumer(ctx context.Context, name string) (consumer, error) {
	output, err := d.findConsumerOutput(name)
	if err != nil {
		return consumer{}, err
	}
	if d.Stack == "" {
		outbox, err := d.openOutbox(ctx)
		return newConsumer(output, outbox.Table), err
	}
	inbox, err := d.openTable(ctx, output.Table)
	return newConsumer(output, inbox), err
}

// isSubscribed reports whether a subscription of c selects e and its filters accept it. Filters require e's data.
func isSubscribed(c subscription.Consumer, e *table.StoredEvent) bool {
	return slices.ContainsFunc(c.Subscriptions, func(s subscription.Subscription) bool {
		return s.Matches(&e.Envelope) && s.MatchesContent(e.CloudEvent)
	})
}

// hasFilters reports whether a consumer of the stack filters the events of source.
func (d *Deployment) hasFilters(source string) bool {
	return slices.ContainsFunc(d.outputs.Consumers, func(c stackoutput.Consumer) bool {
		return slices.ContainsFunc(c.GetDeclaration().Subscriptions, func(s subscription.Subscription) bool { return s.Source == source && len(s.Filters) > 0 })
	})
}

// getKind returns "" if the consumer has no known subscription to source.
func (c consumer) getKind(source string) subscription.Kind {
	for _, s := range c.Subscriptions {
		if s.Source == source {
			return s.Kind
		}
	}
	return ""
}

func (c consumer) listSources() []string {
	return mapSlice(c.Subscriptions, func(s subscription.Subscription) string { return s.Source })
}

func (c consumer) checkSource(source string) error {
	if len(c.Subscriptions) > 0 && c.getKind(source) == "" {
		return fmt.Errorf("consumer %s does not subscribe to source %q; its sources are: %s", c.Name, source, display.FormatList(c.listSources()))
	}
	return nil
}

// subjectState is a consumer's cursor and held events for one subject.
type subjectState struct {
	table.CursorID
	cursor table.Cursor
	held   []table.HeldEntry // by sequence
}

// readSubjectState infers source if it is "".
func (c consumer) readSubjectState(ctx context.Context, source, subject string, onProgress ProgressFunc) (state subjectState, err error) {
	if state.held, err = table.CollectValues(c.inbox.QueryHeldBySubject(ctx, c.Name, subject), nil); err != nil {
		return state, err
	}
	if source == "" {
		if source, err = c.inferSource(ctx, subject, state.held, onProgress); err != nil {
			return state, err
		}
	}
	if err := c.checkSource(source); err != nil {
		return state, err
	}
	state.CursorID = table.CursorID{Consumer: c.Name, Source: source, Subject: subject}
	state.held = slices.DeleteFunc(state.held, func(h table.HeldEntry) bool { return h.Source != source })
	state.cursor, err = c.inbox.GetCursor(ctx, state.CursorID)
	return state, err
}

func (c consumer) inferSource(ctx context.Context, subject string, held []table.HeldEntry, onProgress ProgressFunc) (string, error) {
	sources := c.listSources()
	if len(sources) != 1 {
		sources = mapSlice(held, func(h table.HeldEntry) string { return h.Source })
	}
	if len(sources) == 0 {
		found, err := findSubject(ctx, c.inbox, SearchOptions{Subject: subject}, onProgress)
		if err != nil {
			return "", err
		}
		sources = listEventSources(found)
	}
	return getSingleSource(sources)
}

func (c consumer) queryEntries(ctx context.Context, id string) ([]table.InboxEntry, error) {
	entries, err := c.inbox.QueryInboxEntries(ctx, id)
	return slices.DeleteFunc(entries, func(e table.InboxEntry) bool { return e.Consumer != c.Name }), err
}

// findEvent searches the outbox, then the held events, which are the only events in a consumer's separate table.
// An empty source matches every source. shouldStopAtMatch is that of findID.
func (c consumer) findEvent(ctx context.Context, source, id string, shouldStopAtMatch bool, onProgress ProgressFunc) ([]table.StoredEvent, error) {
	found, err := findID(ctx, c.inbox, EventReference{ID: id, Source: source}, shouldStopAtMatch, onProgress)
	if err == nil && len(found) == 0 {
		found, err = table.GatherShards(ctx, func(ctx context.Context, shard int) (found []table.StoredEvent, err error) {
			for held, err := range c.inbox.QueryHeldByShard(ctx, c.Name, shard) {
				if err != nil {
					return nil, err
				}
				if strings.EqualFold(held.Envelope.ID, id) && (source == "" || source == held.Source) {
					found = append(found, table.StoredEvent{Envelope: held.Envelope, State: table.StatePublished})
				}
			}
			return found, nil
		})
	}
	return found, err
}
