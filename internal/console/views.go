package console

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
)

// maxUnpublishedRows limits the pending and the parked events on a subject's page.
const maxUnpublishedRows = 10

// views are indexed by the last segment of their paths.
var views = map[string]view{
	"":            {"Overview", "overview", "overview", loadOverview, true},
	"events":      {"Events", "events", "events", loadEvents, false},
	"event":       {"Event", "events", "event", loadEvent, true},
	"data":        {"Event data", "events", "data", loadData, true},
	"correlation": {"Chain of events", "events", "correlation", loadCorrelation, true},
	"failures":    {"Failures", "failures", "failures", loadFailureGroups, false},
	"consumer":    {"Failed events", "failures", "consumer", loadFailures, false},
	"subjects":    {"Subjects", "subjects", "subjects", loadBlockedSubjects, false},
	"subject":     {"Subject", "subjects", "subject", loadSubject, false},
	"schedules":   {"Schedules", "schedules", "schedules", loadSchedules, false},
	"change":      {"Change", "", "change", loadChangeForm, false},
	"job":         {"Change", "", "job", loadJob, true},
}

func loadOverview(r *request) (any, error) { return r.deployment.ReadOverview(r.ctx) }

func (r *request) listEvents(state table.State) (admin.Page[admin.Event], error) {
	return r.deployment.ListEvents(r.ctx, admin.EventQuery{
		State: state, Source: r.Query.Get("source"), Subject: r.Query.Get("subject"), ErrorGroup: r.Query.Get("group"), ContinuationToken: r.Query.Get("after"),
	})
}

type eventList struct {
	list[admin.Event]
	State table.State
}

func (r *request) loadEventList() (eventList, error) {
	state := cmp.Or(table.State(r.Query.Get("state")), table.StatePublished)
	page, err := r.listEvents(state)
	return eventList{newList(r, page), state}, err
}

func loadEvents(r *request) (any, error) { return r.loadEventList() }

func (r *request) startEventSearch() (*admin.EventSearch, error) {
	event := admin.EventReference{ID: r.Query.Get("id"), Source: r.Query.Get("source"), Subject: r.Query.Get("subject")}
	event.Sequence, _ = strconv.ParseUint(r.Query.Get("sequence"), 10, 64) // without it, retained events are not read
	return r.deployment.StartEventSearch(r.ctx, event)
}

type eventResult struct {
	scanStep
	Events     []admin.Event
	TableNames map[string]string // by source
}

func loadEvent(r *request) (any, error) {
	return runScanStep(r, r.startEventSearch, func(search *admin.EventSearch, step scanStep) (_ any, err error) {
		result := eventResult{scanStep: step, TableNames: map[string]string{}}
		if step.IsComplete {
			result.Events, err = search.ReadEvents(r.ctx, false)
		}
		for _, event := range result.Events {
			result.TableNames[event.Source] = search.GetTableName(event.Source)
		}
		return result, err
	})
}

// readEventText returns a consumer's dead letter if the request names a consumer, and otherwise the outbox's event.
func (r *request) readEventText() (string, error) {
	if consumer := r.Query.Get("consumer"); consumer != "" {
		return r.deployment.ReadDeadLetterText(r.ctx, consumer, r.Query.Get("id"))
	}
	search, err := r.startEventSearch()
	for progress := (admin.ScanProgress{}); err == nil && !progress.IsComplete; {
		progress, err = search.ReadStep(r.ctx)
	}
	if err != nil {
		return "", err
	}
	found, err := search.ReadEvents(r.ctx, true)
	if err != nil || len(found) == 0 {
		return "", cmp.Or(err, fmt.Errorf("found no event with id %q: it was discarded, or has expired from the history", r.Query.Get("id")))
	}
	return found[0].GetStoredText(), nil
}

func loadData(r *request) (any, error) { return r.readEventText() }

func loadCorrelation(r *request) (any, error) {
	start := func() (*admin.CorrelationSearch, error) {
		var origin time.Time
		if milliseconds, err := strconv.ParseInt(r.Query.Get("at"), 10, 64); err == nil && milliseconds > 0 {
			origin = time.UnixMilli(milliseconds)
		}
		return r.deployment.StartCorrelationSearch(r.ctx, r.Query.Get("id"), time.Time{}, origin)
	}
	return runScanStep(r, start, func(search *admin.CorrelationSearch, step scanStep) (any, error) {
		return newTreePage(r, search.GetTree(), step), nil
	})
}

func loadFailureGroups(r *request) (any, error) {
	start := func() (*admin.FailureScan, error) {
		return r.deployment.StartFailureScan(r.ctx, r.Query.Get("consumer"))
	}
	return runScanStep(r, start, func(scan *admin.FailureScan, step scanStep) (any, error) {
		return struct {
			scanStep
			Groups         []admin.FailureGroup
			UngroupedCount int
		}{step, scan.ListGroups(), scan.UngroupedCount}, nil
	})
}

func loadFailures(r *request) (any, error) {
	if r.Query.Get("consumer") == "" {
		return nil, admin.UsageError("the consumer parameter is missing")
	}
	page, err := r.deployment.ListRecentFailures(r.ctx, admin.RecentFailureQuery{
		Consumer: r.Query.Get("consumer"), State: table.Outcome(r.Query.Get("state")), ErrorGroup: r.Query.Get("group"), ContinuationToken: r.Query.Get("after"),
	})
	return newList(r, page), err
}

// GetInOrderConsumer returns the consumer whose blocked subjects are listed, or "" if none is known.
func (r *request) GetInOrderConsumer() string {
	return cmp.Or(r.Query.Get("consumer"), cmp.Or(r.InOrderConsumerNames...))
}

func loadBlockedSubjects(r *request) (any, error) {
	if r.GetInOrderConsumer() == "" {
		return nil, nil
	}
	page, err := r.deployment.ListBlockedSubjectPage(r.ctx, r.GetInOrderConsumer(), r.Query.Get("after"))
	return newList(r, page), err
}

type subjectResult struct {
	eventList
	admin.SubjectReport
	Unpublished        []admin.Event
	HasMoreUnpublished bool
}

func loadSubject(r *request) (_ any, err error) {
	subject := r.Query.Get("subject")
	if subject == "" {
		return nil, admin.UsageError("give an event id, a subject or a correlation id")
	}
	var result subjectResult
	if result.eventList, err = r.loadEventList(); err != nil || r.Query.Has("shown") {
		return result, err
	}
	for _, state := range []table.State{table.StateParked, table.StatePending} {
		page, err := r.deployment.ListEvents(r.ctx, admin.EventQuery{State: state, Subject: subject})
		if err != nil {
			return nil, err
		}
		result.Unpublished = append(result.Unpublished, page.Rows[:min(len(page.Rows), maxUnpublishedRows)]...)
		result.HasMoreUnpublished = result.HasMoreUnpublished || len(page.Rows) > maxUnpublishedRows
	}
	result.SubjectReport, err = r.deployment.InspectSubject(r.ctx, subject, slices.Concat(result.Rows, result.Unpublished))
	return result, err
}

func loadSchedules(r *request) (_ any, err error) {
	filter := table.ScheduleFilter{Source: r.Query.Get("source"), Subject: r.Query.Get("subject")}
	if text := r.Query.Get("before"); text != "" {
		if filter.DueBefore, err = display.ParseDueTime(text, time.Now()); err != nil {
			return nil, admin.UsageError(fmt.Sprintf("the due time %.100q is invalid: %s", text, err))
		}
	}
	page, err := r.deployment.ListSchedules(r.ctx, filter, r.Query.Get("after"))
	return newList(r, page), err
}
