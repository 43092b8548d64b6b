package admin

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/table"
)

// Schedule is a scheduled event that has not fired, without its data.
type Schedule struct {
	Source      string    `json:"source"`
	Key         string    `json:"key"`
	Version     string    `json:"version"` // differs for each call of Schedule
	DueAt       time.Time `json:"dueAt"`
	Type        string    `json:"type,omitempty"`
	Subject     string    `json:"subject,omitempty"`
	ScheduledAt time.Time `json:"scheduledAt,omitzero"`
	Error       string    `json:"error,omitempty"` // why it cannot fire
}

func convertSchedule(id table.ScheduleID, stored table.Schedule) Schedule {
	schedule := Schedule{Source: id.Source, Key: id.Key, Version: stored.Version, DueAt: stored.DueAt}
	envelope, _, err := events.Decode(stored.CloudEvent)
	if err != nil {
		schedule.Error = "its event is unreadable: " + err.Error()
		return schedule
	}
	// The fields are substrings, which would retain the whole event.
	schedule.Type, schedule.Subject, schedule.ScheduledAt = strings.Clone(envelope.Type), strings.Clone(envelope.Subject), envelope.Time
	return schedule
}

func convertScheduleEntry(entry table.ScheduleEntry) Schedule {
	schedule := convertSchedule(entry.ScheduleID, entry.Schedule)
	schedule.Version, schedule.DueAt, schedule.Subject = entry.Version, entry.DueAt, entry.Subject
	if entry.IsDamaged() {
		schedule.Error = fmt.Sprintf("its pointer item (%s, %s) is damaged", entry.StoredKey.Partition, entry.StoredKey.Sort)
	}
	return schedule
}

// ListSchedules reads a page of schedules, by due time. Its token encodes the sort key of the last pointer that was read.
func (d *Deployment) ListSchedules(ctx context.Context, filter table.ScheduleFilter, token string) (page Page[Schedule], err error) {
	lastSort, err := decodeToken(token)
	if err != nil {
		return page, err
	}
	entries, err := d.querySchedules(ctx, filter, lastSort)
	if err != nil {
		return page, err
	}
	maxReadCount := filteredReadCount // stale and unselected pointers are read, but are not rows
	if token == "" {
		maxReadCount = PageSize
	}
	for entry, err := range entries {
		if err != nil {
			return page, err
		}
		if page.ReadCount == maxReadCount || len(page.Rows) == PageSize {
			page.ContinuationToken = encodeToken(lastSort)
			break
		}
		if page.ReadCount, lastSort = page.ReadCount+1, entry.StoredKey.Sort; entry.IsSelected {
			page.Rows = append(page.Rows, convertScheduleEntry(entry))
		}
	}
	return page, nil
}

// StreamSchedules yields every selected schedule by due time, in constant memory. An error is the last value.
func (d *Deployment) StreamSchedules(ctx context.Context, filter table.ScheduleFilter) iter.Seq2[Schedule, error] {
	return func(yield func(Schedule, error) bool) {
		entries, err := d.querySchedules(ctx, filter, "")
		if err != nil {
			yield(Schedule{}, err)
			return
		}
		for entry, err := range entries {
			if (err != nil || entry.IsSelected) && !yield(convertScheduleEntry(entry), err) {
				return
			}
		}
	}
}

func (d *Deployment) querySchedules(ctx context.Context, filter table.ScheduleFilter, afterSort string) (iter.Seq2[table.ScheduleEntry, error], error) {
	if !filter.DueBefore.IsZero() && !filter.DueFrom.Before(filter.DueBefore) {
		return nil, newEmptyRangeError(filter.DueFrom, filter.DueBefore)
	}
	outbox, err := d.openOutbox(ctx)
	if err != nil {
		return nil, err
	}
	return outbox.QuerySchedules(ctx, filter, afterSort), nil
}
