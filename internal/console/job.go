package console

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dynabox/dynabox/internal/admin"
)

const (
	// maxPlanAge limits the time between a plan and its confirmation.
	maxPlanAge = 15 * time.Minute
	// jobWaitTime is how long a request waits for a job's phase to end before it shows the progress.
	jobWaitTime      = 200 * time.Millisecond
	maxPreviewEvents = 20
)

var errNoJob = errors.New("the console has no such change; select the events again")

type jobState string

const (
	statePlanning jobState = "planning"
	statePlanned  jobState = "planned" // it waits for the confirmation
	stateApplying jobState = "applying"
	stateDone     jobState = "done"
	stateFailed   jobState = "failed"
	stateStopped  jobState = "stopped"
)

// jobStatus is the part of a job that its page shows.
type jobStatus struct {
	changeForm
	ID             string
	State          jobState
	Preview        []admin.Event // set while the plan is still being counted
	Plan           plan
	ProcessedCount int // by the current phase
	Result, Error  string
	BackupPath     string
}

// GetUnchangedCount returns the number of planned items that a completed change did not process.
func (s jobStatus) GetUnchangedCount() int {
	if s.State != stateDone {
		return 0
	}
	return max(s.Plan.TotalCount-s.ProcessedCount, 0)
}

// job is one change. Its random id binds a confirmation to the plan that the operator has read.
type job struct {
	describeError func(error) string
	// previewFilled has capacity 1. It ends one request's wait, because counting the other events may take long.
	previewFilled chan struct{}

	mutex       sync.Mutex
	status      jobStatus
	plannedAt   time.Time
	cancelPhase context.CancelFunc
	phaseDone   chan struct{}
}

func (j *job) addProgress(count int) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.status.ProcessedCount += count
}

func (j *job) appendPreview(events []admin.Event) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.status.Preview = append(j.status.Preview, events...); len(j.status.Preview) == maxPreviewEvents {
		j.previewFilled <- struct{}{}
	}
}

// startPhase requires j.mutex. It calls run in the background, and then finish with j.mutex held.
func (s *Server) startPhase(j *job, state jobState, run func(context.Context) error, finish func()) {
	s.jobMutex.Lock()
	defer s.jobMutex.Unlock()
	if s.jobContext.Err() != nil {
		j.status.State = stateStopped
		return
	}
	ctx, cancel := context.WithCancel(s.jobContext)
	done := make(chan struct{})
	j.status.State, j.status.ProcessedCount, j.cancelPhase, j.phaseDone = state, 0, cancel, done
	s.workers.Go(func() {
		defer close(done)
		defer cancel()
		err := run(ctx)
		j.mutex.Lock()
		defer j.mutex.Unlock()
		switch finish(); {
		case errors.Is(err, context.Canceled):
			j.status.State = stateStopped
		case err != nil:
			j.status.State, j.status.Error = stateFailed, j.describeError(err)
		}
	})
}

func (s *Server) startPlanning(j *job, p planner) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	var created plan
	createPlan := j.status.Action.createPlan
	s.startPhase(j, statePlanning, func(ctx context.Context) (err error) {
		created, err = createPlan(ctx, p)
		return err
	}, func() { j.status.State, j.status.Plan, j.plannedAt = statePlanned, created, time.Now() })
}

// startApplying ignores every confirmation except the first.
func (s *Server) startApplying(j *job) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	confirmed := j.status.Plan
	if j.status.State != statePlanned || len(confirmed.Actions) == 0 {
		return
	}
	if time.Since(j.plannedAt) > maxPlanAge {
		j.status.State, j.status.Error = stateFailed, fmt.Sprintf("the plan is older than %.0f minutes, so nothing was changed", maxPlanAge.Minutes())
		return
	}
	var backup *admin.Backup
	if confirmed.needsBackup {
		var err error
		if backup, err = admin.CreateBackup(s.options.BackupDirectory); err != nil {
			j.status.State, j.status.Error = stateFailed, err.Error()+"; nothing was changed; set --backup-dir to a writable directory"
			return
		}
		j.status.BackupPath = backup.GetPath()
	}
	s.startPhase(j, stateApplying, func(ctx context.Context) error {
		if backup != nil {
			defer backup.Close()
		}
		return confirmed.apply(ctx, backup, j.addProgress)
	}, func() {
		j.status.State, j.status.Result = stateDone, j.status.Action.formatResult(j.status.ProcessedCount)
		if j.status.ProcessedCount > 0 {
			j.status.Result = strings.TrimSpace(j.status.Result + " " + confirmed.consequence)
		}
	})
}

func (j *job) stopJob() {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.status.State == statePlanned {
		j.status.State = stateStopped
	} else if j.cancelPhase != nil {
		j.cancelPhase()
	}
}

func loadJob(r *request) (any, error) {
	j, isFound := r.server.jobs.Get(r.Query.Get("id"))
	if !isFound {
		return nil, errNoJob
	}
	j.mutex.Lock()
	phaseDone := j.phaseDone
	j.mutex.Unlock()
	select {
	case <-phaseDone:
	case <-j.previewFilled:
	case <-time.After(jobWaitTime):
	}
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.status, nil
}
