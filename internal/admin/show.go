package admin

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/payload"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/internal/transaction"
)

// SearchOptions selects events by ID or Subject. With both, the keys and the retained events of Subject are read first.
type SearchOptions struct {
	ID, Subject   string
	CorrelationID string    // only for [Deployment.ReadCausationTree]
	Source        string    // empty matches every source
	Since         time.Time // without ID, the start of the history to read
	// OnFound receives events while a search without ID continues. It may be nil.
	OnFound func([]Event)

	WithData     bool // set Event.CloudEvent or Event.Text
	WithReceipts bool // set Event.Inbox
	SingleSource bool // with ID, fail if several sources match
}

func (o SearchOptions) newNotFoundError() error {
	criteria := fmt.Sprintf("id %q", o.ID)
	if o.ID == "" {
		criteria = fmt.Sprintf("subject %q", o.Subject)
		if !o.Since.IsZero() {
			criteria += " since " + display.FormatTime(o.Since)
		}
	}
	if o.Source != "" {
		criteria += fmt.Sprintf(" from source %q", o.Source)
	}
	var hint string
	if o.Subject == "" || o.Source == "" {
		hint = "; to search the retained events, give both --subject and --source"
	}
	return fmt.Errorf("found no event with %s: it was never committed to this table, or has expired from the history%s", criteria, hint)
}

// SearchResult is a non-empty, sorted list of events. It holds no data of a subject's events, which may not fit in memory.
type SearchResult struct {
	deployment *Deployment
	options    SearchOptions
	tables     map[string]*table.Table
	matches    []searchMatch
}

type searchMatch struct {
	table.StoredEvent
	outbox *table.Table // nil if only inbox records remain
}

// SearchEvents finds pending, parked, published and retained events in every outbox. It returns an error if there is none.
func (d *Deployment) SearchEvents(ctx context.Context, options SearchOptions, onProgress ProgressFunc) (*SearchResult, error) {
	if options.ID == "" && options.Subject == "" {
		return nil, UsageError("give an id or --subject")
	}
	tables, err := d.openAllTables(ctx)
	if err != nil {
		return nil, err
	}
	result := &SearchResult{deployment: d, options: options, tables: tables}
	for _, output := range d.outputs.Outboxes {
		outbox := tables[output.Table.Name]
		found, err := d.searchOutbox(ctx, outbox, options, onProgress)
		if err != nil {
			return nil, err
		}
		for _, stored := range found {
			result.matches = append(result.matches, searchMatch{stored, outbox})
		}
	}
	if len(result.matches) == 0 && options.ID != "" && options.WithReceipts {
		// Inbox and failure records outlive the history, and a consumer's separate table has nothing else.
		event := table.StoredEvent{Envelope: events.Envelope{ID: options.ID, Source: options.Source}}
		if receipts, err := result.readReceipts(ctx, &event); err != nil || len(receipts) == 0 {
			return nil, cmp.Or(err, options.newNotFoundError())
		}
		result.matches = []searchMatch{{StoredEvent: event}}
	}
	if len(result.matches) == 0 {
		return nil, options.newNotFoundError()
	}
	if options.SingleSource && options.ID != "" {
		_, err = getSingleSource(mapSlice(result.matches, func(match searchMatch) string { return match.Source }))
	}
	return result, err
}

func (d *Deployment) searchOutbox(ctx context.Context, outbox *table.Table, options SearchOptions, onProgress ProgressFunc) ([]table.StoredEvent, error) {
	if options.ID == "" {
		return d.searchSubject(ctx, outbox, options, onProgress)
	}
	event := EventReference{ID: options.ID, Source: options.Source, Subject: options.Subject}
	if event.Subject != "" {
		found, err := findID(ctx, outbox, event, isUniqueID(event.ID), onProgress)
		if err == nil && len(found) == 0 {
			found, err = d.findRetainedID(ctx, outbox, options, onProgress)
		}
		if err != nil || len(found) > 0 {
			return found, err
		}
		event.Subject = ""
	}
	return findID(ctx, outbox, event, isUniqueID(event.ID), onProgress)
}

// ReadEvents yields the events in order, reading maxConcurrentReads at a time. An error is the last value.
func (r *SearchResult) ReadEvents(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		payloadClient := payload.NewClient(r.deployment.config)
		for chunk := range slices.Chunk(r.matches, maxConcurrentReads) {
			loaded, err := flatMapConcurrently(ctx, chunk, func(ctx context.Context, match searchMatch) ([]Event, error) {
				return r.loadMatch(ctx, payloadClient, match)
			})
			if err != nil {
				yield(Event{}, err)
				return
			}
			for _, event := range loaded {
				if !yield(event, nil) {
					return
				}
			}
		}
	}
}

func (r *SearchResult) loadMatch(ctx context.Context, payloadClient *payload.Client, match searchMatch) (loaded []Event, err error) {
	found, convert := []table.StoredEvent{match.StoredEvent}, convertMetadata
	if r.options.WithData && match.outbox != nil {
		convert = func(stored table.StoredEvent) Event {
			return convertEvent(inlinePayload(ctx, payloadClient, match.outbox, stored))
		}
	}
	if r.options.ID == "" && (r.options.WithData || r.options.WithReceipts && r.deployment.hasFilters(match.Source)) {
		if found, err = reloadEvent(ctx, match.outbox, match.StoredEvent); err != nil {
			return nil, err
		}
	}
	loaded = mapSlice(found, convert)
	for index := range loaded {
		loaded[index].CorrelationID = transaction.GetCorrelationID(&found[index].Envelope)
	}
	for index := 0; r.options.WithReceipts && err == nil && index < len(loaded); index++ {
		loaded[index].Inbox, err = r.readReceipts(ctx, &found[index])
	}
	return loaded, err
}
