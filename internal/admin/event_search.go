package admin

import (
	"context"
	"strings"
	"uuid"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/table"
)

// EventReference identifies an event. Only ID is required. Subject limits a search to a few keys, and all four fields
// also locate a retained event.
type EventReference struct {
	ID, Source, Subject string
	Sequence            uint64
}

// IsEventID reports whether text has the form of an id that dynabox generates.
func IsEventID(text string) bool {
	_, err := uuid.Parse(text)
	return err == nil || strings.HasPrefix(text, "sha256:") || strings.HasPrefix(text, "change:")
}

// EventSearch finds an event by its id. It is not safe for concurrent use.
type EventSearch struct {
	deployment *Deployment
	event      EventReference
	outboxes   []*table.Table
	scan       *eventScan
}

// StartEventSearch returns a search of every outbox.
func (d *Deployment) StartEventSearch(ctx context.Context, event EventReference) (*EventSearch, error) {
	outboxes, err := d.openAllOutboxes(ctx)
	if err != nil {
		return nil, err
	}
	scan, err := newIDScan(outboxes, event)
	return &EventSearch{d, event, outboxes, scan}, err
}

// ReadStep implements [Scan]. The search is complete after the first step that finds an event.
func (s *EventSearch) ReadStep(ctx context.Context) (ScanProgress, error) {
	err := s.scan.readStep(ctx, nil)
	return ScanProgress{s.scan.readCount, s.scan.isComplete() || len(s.scan.matches) > 0}, err
}

// ReadEvents returns the event of each source that was found, with its receipts. If only consumers have a record of
// the id, it returns one event that has no State.
func (s *EventSearch) ReadEvents(ctx context.Context, withData bool) ([]Event, error) {
	tables, err := s.deployment.openAllTables(ctx)
	if err != nil {
		return nil, err
	}
	e := s.event
	result := SearchResult{s.deployment, SearchOptions{ID: e.ID, WithData: withData, WithReceipts: !withData}, tables, s.scan.listLatestMatches()}
	for _, outbox := range s.outboxes {
		if len(result.matches) > 0 || e.Source == "" || e.Subject == "" || e.Sequence == 0 {
			break
		}
		for stored, err := range outbox.QueryRetainedRange(ctx, table.SubjectID{Source: e.Source, Subject: e.Subject}, e.Sequence-1, e.Sequence) {
			if err != nil {
				return nil, err
			}
			if strings.EqualFold(stored.ID, e.ID) {
				result.matches = append(result.matches, searchMatch{stored, outbox})
			}
		}
	}
	if len(result.matches) == 0 {
		result.matches = []searchMatch{{StoredEvent: table.StoredEvent{Envelope: events.Envelope{ID: e.ID, Source: e.Source}}}}
	}
	return table.CollectValues(result.ReadEvents(ctx), func(event Event) bool { return event.State != "" || len(event.Inbox) > 0 })
}

// GetTableName returns the outbox in which the scan found a source's event, or "".
func (s *EventSearch) GetTableName(source string) string {
	for _, match := range s.scan.listLatestMatches() {
		if match.Source == source {
			return match.outbox.Name
		}
	}
	return ""
}
