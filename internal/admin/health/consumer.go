package health

import (
	"cmp"
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/admin/queue"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
)

// ConsumerState classifies a consumer.
type ConsumerState string

// The states, in order of precedence.
const (
	Unknown ConsumerState = "unknown" // its statistics are incomplete
	Stopped ConsumerState = "stopped" // messages are overdue, and none is received
	Failing ConsumerState = "failing" // it is retrying events
	Blocked ConsumerState = "blocked" // a subject has waited for longer than maxQueueAge
	Slow    ConsumerState = "slow"    // it receives messages, but one is older than maxQueueAge
	Running ConsumerState = "running"
)

// ConsumerReport holds SQS's estimates for one consumer's queues, and the counts of its failure records.
type ConsumerReport struct {
	Name           string          `json:"name"`
	Backlog        int             `json:"backlog"`
	OldestSeconds  *int            `json:"oldestSeconds,omitempty"` // nil if the queue is empty, or CloudWatch has no datapoint yet
	DeadLetters    int             `json:"deadLetters"`             // the higher of the table's and the dead-letter queue's counts
	Undelivered    int             `json:"undelivered"`
	State          ConsumerState   `json:"state"`
	Failures       FailureCounts   `json:"failures"`
	KeepsFailing   bool            `json:"keepsFailing"`
	LongestBlocked *BlockedSubject `json:"longestStopped,omitempty"`
	Error          string          `json:"error,omitempty"` // why some fields are missing
}

func (c Checker) readConsumer(ctx context.Context, consumer stackoutput.Consumer) ConsumerReport {
	r := ConsumerReport{Name: consumer.Name}
	var firstErr error
	getDepth := func(url string) int {
		if url == "" {
			return 0
		}
		depth, err := queue.New(c.Config, url).GetDepth(ctx)
		firstErr = cmp.Or(firstErr, err)
		return depth
	}
	mainQueue, visibleCount := queue.New(c.Config, consumer.Queue), 0
	if len(consumer.CapturedTables) > 0 { // it has no queue
		r.OldestSeconds, firstErr = c.getIteratorAge(ctx, consumer.Function)
	} else {
		r.Backlog, visibleCount, firstErr = mainQueue.CountMessages(ctx)
	}
	failures, err := countFailures(ctx, c.Tables[consumer.Table.Name], consumer.Name)
	r.Failures, firstErr = failures, cmp.Or(firstErr, err)
	r.DeadLetters, r.Undelivered = max(getDepth(consumer.DeadLetterQueue), failures.DeadLettered.Count), getDepth(consumer.UndeliveredQueue)
	if firstErr == nil && r.Backlog > 0 {
		r.OldestSeconds, firstErr = c.getOldestMessageAge(ctx, mainQueue.GetName())
	}
	// A standard queue's age metric excludes a message after its third receive, so it misses failing and held messages.
	if firstErr == nil && r.Backlog > 0 {
		r.KeepsFailing, firstErr = c.hasPersistentFailures(ctx, consumer)
	}
	if consumer.GetDeclaration().HasKind(subscription.InOrder) {
		blocked, err := sampleBlockedSubjects(ctx, c.Tables[consumer.Table.Name], consumer.Name)
		if firstErr = cmp.Or(firstErr, err); len(blocked) > 0 {
			r.LongestBlocked = &blocked[0]
		}
	}
	isStopped := false
	if firstErr == nil && visibleCount > 0 && (r.getOldestAge() > maxQueueAge || isOverdue(failures.earliestNextAttempt)) {
		isStopped, firstErr = c.hasNoReceives(ctx, mainQueue.GetName())
	}
	switch {
	case firstErr != nil:
		r.State, r.Error = Unknown, c.DescribeError(firstErr)
	case isStopped:
		r.State = Stopped
	case r.KeepsFailing || failures.Retrying.Count > 0:
		r.State = Failing
	case r.LongestBlocked != nil && isOverdue(r.LongestBlocked.Since):
		r.State = Blocked
	case r.getOldestAge() > maxQueueAge:
		r.State = Slow
	default:
		r.State = Running
	}
	return r
}

func (r ConsumerReport) getOldestAge() time.Duration {
	return time.Duration(aws.ToInt(r.OldestSeconds)) * time.Second
}

func isOverdue(since time.Time) bool { return !since.IsZero() && time.Since(since) > maxQueueAge }

func (c Checker) listConsumerProblems(r ConsumerReport, consumer stackoutput.Consumer) []Problem {
	found := problemList{table: consumer.Table.Name, consumer: r.Name}
	if r.Error != "" {
		found.addProblem(StatisticsIncomplete, c.FormatCommand("doctor"), "The statistics of consumer %s are incomplete: %s", r.Name, r.Error)
	}
	failuresCommand, lastError := c.FormatCommand("inbox", "failures", r.Name), ""
	if r.Failures.LastError != "" {
		lastError = lastErrorPrefix + r.Failures.LastError
	}
	switch age, retrying := display.FormatDuration(r.getOldestAge()), r.Failures.Retrying; {
	case r.State == Stopped:
		found.addProblem(ConsumerStopped, c.FormatCommand("doctor"), "Consumer %s is stopped: it has a backlog, and has received no message for %s.", r.Name, display.FormatDuration(maxQueueAge))
	case isOverdue(retrying.Oldest):
		found.addProblem(ConsumerFailing, failuresCommand, "Consumer %s has been failing for %s. Events that it is retrying: %s.%s", r.Name, display.FormatDuration(time.Since(retrying.Oldest)), retrying, lastError)
	case r.KeepsFailing && retrying.Count > 0:
		found.addProblem(ConsumerFailing, failuresCommand, "Messages of consumer %s have kept failing for about %s.%s", r.Name, display.FormatDuration(maxQueueAge), lastError)
	case r.KeepsFailing:
		found.addProblem(ConsumerFailing, `search its function's log for "message failed"`, "Messages of consumer %s have kept failing for about %s.", r.Name, display.FormatDuration(maxQueueAge))
	case r.State == Slow:
		found.addProblem(ConsumerSlow, "check its function's duration, errors and concurrency", "Consumer %s is slow: it receives messages, but one has waited for %s.", r.Name, age)
	case r.getOldestAge() > maxQueueAge && r.State != Blocked:
		found.addProblem(ConsumerSlow, failuresCommand, "A message for consumer %s has waited for %s.%s", r.Name, age, lastError)
	}
	if s := r.LongestBlocked; s != nil && isOverdue(s.Since) {
		found.addProblem(SubjectBlocked, c.FormatCommand("inbox", "held", r.Name), "Consumer %s has waited for %s #%d for %s.", r.Name, s.Subject, s.WaitsFor, display.FormatDuration(time.Since(s.Since)))
	}
	nextCommand := c.FormatCommand("inbox", "redrive", r.Name, "--dry-run")
	if r.DeadLetters > 0 {
		found.addProblem(EventsDeadLettered, nextCommand, "Consumer %s has %s.%s", r.Name, display.FormatCount(r.DeadLetters, "dead letter"), lastError)
	}
	if consumer.UndeliveredIDsOnly {
		nextCommand = c.FormatCommand("replay", "--since", "WHEN", "--consumer", r.Name)
	}
	if r.Undelivered > 0 {
		found.addProblem(EventsUndelivered, nextCommand, "The destination could not deliver %s to consumer %s.", display.FormatCount(r.Undelivered, "event"), r.Name)
	}
	return found.problems
}
