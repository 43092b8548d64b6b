package admin

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
)

// Event is an event as operations report it.
type Event struct {
	ID       string    `json:"id"`
	Source   string    `json:"source"`
	Type     string    `json:"type,omitempty"`
	Subject  string    `json:"subject,omitempty"`
	Sequence uint64    `json:"sequence,omitzero"`
	Time     time.Time `json:"time,omitzero"`

	Metadata events.Metadata `json:"metadata,omitzero"`
	Hops     int             `json:"hops,omitzero"`
	Trail    string          `json:"trail,omitempty"`

	State      table.State    `json:"state,omitempty"`
	Since      time.Time      `json:"since,omitzero"`
	Reason     string         `json:"reason,omitempty"`
	CloudEvent jsontext.Value `json:"event,omitempty"`
	Text       string         `json:"text,omitempty"` // replaces CloudEvent if the event is unreadable
	Inbox      []Receipt      `json:"inbox,omitempty"`

	// CorrelationID is the id of the event's chain. It is set only by a search for its id.
	CorrelationID string `json:"-"`

	sortKey string
}

// CompareEventKeys orders stored events by their sort keys, which puts a subject's ordered events in sequence.
func CompareEventKeys(a, b Event) int { return strings.Compare(a.sortKey, b.sortKey) }

// FormatPosition returns the event's subject and sequence.
func (e Event) FormatPosition() string { return display.FormatPosition(e.Subject, e.Sequence) }

// GetStoredText returns the event as it is stored, if it was read with its data.
func (e Event) GetStoredText() string { return cmp.Or(e.Text, string(e.CloudEvent)) }

func convertEnvelope(e events.Envelope, since time.Time) Event {
	return Event{
		ID: e.ID, Source: e.Source, Type: e.Type, Subject: e.Subject, Sequence: e.Sequence, Time: e.Time, Since: since,
		Metadata: e.Metadata, Hops: e.Hops, Trail: strings.Clone(e.Trail),
	}
}

// convertMetadata omits the event's text.
func convertMetadata(stored table.StoredEvent) Event {
	event := convertEnvelope(stored.Envelope, stored.Since)
	event.State, event.Reason, event.sortKey = stored.State, stored.Reason, stored.Key.Sort
	return event
}

func convertEvent(stored table.StoredEvent) Event {
	event := convertMetadata(stored)
	// The brackets stand for the enclosing Event, which counts toward the JSON encoder's depth limit.
	nested := jsontext.Value("[" + stored.CloudEvent + "]")
	if stored.Unreadable == nil && nested.IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
		event.CloudEvent = nested[1 : len(nested)-1]
	} else {
		event.Text = stored.FormatText()
	}
	return event
}

// EventFilter selects events by their attributes. An empty field matches every event.
type EventFilter struct {
	Types           []string
	Source, Subject string
}

func (f EventFilter) matchesEvent(e table.StoredEvent) bool {
	return (len(f.Types) == 0 || slices.ContainsFunc(f.Types, func(t string) bool { return strings.TrimSpace(t) == e.Type })) &&
		(f.Source == "" || f.Source == e.Source) && (f.Subject == "" || f.Subject == e.Subject)
}

func listEventSources(found []table.StoredEvent) []string {
	return mapSlice(found, func(e table.StoredEvent) string { return e.Source })
}

func getSingleSource(sources []string) (string, error) {
	switch sources = sortUnique(sources); len(sources) {
	case 0:
		return "", errors.New("the source cannot be inferred from the table; check the spelling, or add --source")
	case 1:
		return sources[0], nil
	}
	return "", fmt.Errorf("several sources match; add --source with one of: %s", display.FormatList(sources))
}
