package simulation

import (
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/manifest/metrics"
	"github.com/dynabox/dynabox/internal/table"
)

// history is the record of a run, and the only input of the checkers.
type history struct {
	lines []historyLine

	intents   []*intent
	applied   []*intent // in commit order
	events    map[string]*event
	committed []*event // in commit order

	schedules        []*scheduleRecord       // in commit order
	currentSchedules map[key]*scheduleRecord // the last change to each schedule item
	runOnceResults   []runOnceResult

	reads            []subjectRead
	retainedSubjects map[string]*subjectHistory

	publications     []publication
	acknowledgements []messageOutcome
	rejections       []messageOutcome // messages that a consumer itself dead-lettered
	leaseChanges     []leaseChange
	startSequences   map[string]uint64    // by subject: the sequence after which a late ledger started
	firstDeliveries  map[string]time.Time // by source: the time of the late ledger's first delivery

	items           map[key]table.Item // the last version of each item of the totals consumer
	processing      map[consumerEvent]*processingRecord
	failureChanges  []failureChange
	deadLetters     map[consumerEvent]*deadLetter // those in the table
	maxReceiveMoves []consumerEvent               // messages that exceeded maxReceiveCount
	longFailures    []consumerEvent               // messages that were queued throughout the retry phase

	samples           map[metrics.Name][]metricSample
	scheduleSnapshots []snapshot // one per tick of the sweeper's schedule
	sweepSnapshots    []snapshot // one at the end of each sweep without a table fault

	baselineEnd, recoveryEnd, retryEnd, drainEnd logicalTime // the end of each phase
	undrained                                    []finding
}

// logicalTime is an unskewed time. step orders the actions of one instant, and is 0 if the action has not occurred.
type logicalTime struct {
	at   time.Time
	step int
}

func (fx *fixture) getLogicalTime() logicalTime { return logicalTime{time.Now(), fx.step} }

func (m logicalTime) String() string { return m.at.Sub(epoch).String() }

func (m logicalTime) hasOccurred() bool { return m.step > 0 }

// hasOccurredBy reports whether m occurred no later than other.
func (m logicalTime) hasOccurredBy(other logicalTime) bool {
	return m.hasOccurred() && m.step <= other.step
}

// intent is the Tx of one command or of one handler execution.
type intent struct {
	index        int
	process      *process
	startedAt    time.Time
	emitted      []string
	key, request string // a writer's idempotency key, or the one that a handler was given
	commits      []logicalTime
	itemKey      key // the item of the totals consumer that it changes, if any
	schedule     *scheduleRecord

	deadline  time.Time   // writers only
	responded logicalTime // writers only; zero after a crash
	result    error

	consumer        string
	event           *event
	returnedAt      time.Time
	calledProvider  bool
	plannedSchedule *scheduleChange // drawn by the scheduler for the handler
}

func (fx *fixture) newIntent() *intent {
	in := &intent{index: len(fx.intents), startedAt: time.Now()}
	fx.intents = append(fx.intents, in)
	return in
}

type event struct {
	events.Envelope
	body    string
	fault   fault
	commits []logicalTime

	accepted logicalTime // the first acceptance by the destination
	group    string

	pendingSince time.Time  // zero unless it is pending
	item         table.Item // the last version of the pending item
	parked       table.Item // nil unless it is parked
	parkings     []parking
}

// getOrderingKey identifies the sequence that e belongs to.
func (e *event) getOrderingKey() string { return e.Source + " " + e.Subject }

// isIgnored reports whether the consumers that receive e declare its type with store.Ignore.
func (e *event) isIgnored() bool { return e.Type == noted{}.EventType() }

type parking struct {
	logicalTime
	pendingItem, parkedItem table.Item
}

type publication struct {
	logicalTime
	event *event // nil if no such event was committed
	entry destination.Entry
}

type messageOutcome struct {
	logicalTime
	process  *process
	consumer string
	event    *event
	reason   string
}

type leaseChange struct {
	logicalTime
	process  *process
	key      key
	from, to table.Outcome
}

type metricSample struct {
	at    time.Time
	value float64
}

// snapshot is the actual state that the alarms must reflect.
type snapshot struct {
	at        time.Time
	oldest    pendingEvent
	lastSweep time.Time
	overdue   pendingEvent // the oldest schedule that the sweep left unfired
}

type pendingEvent struct {
	id  string
	age time.Duration
}

func (fx *fixture) findOldestPending() (oldest pendingEvent) {
	for _, e := range fx.committed {
		if !e.pendingSince.IsZero() && (oldest.id == "" || e.getPendingAge() > oldest.age) {
			oldest = pendingEvent{e.ID, e.getPendingAge()}
		}
	}
	return oldest
}

// getPendingAge returns how long e has been pending. A future-dated event instead ages from its own time, if no sweep has
// backdated it before that time is within the tolerance.
func (e *event) getPendingAge() time.Duration {
	const tolerance = time.Minute + functionSkew
	if e.item["dynabox_since"] == nil && e.Time.After(e.pendingSince) && time.Until(e.Time) < tolerance {
		return time.Since(e.Time)
	}
	return time.Since(e.pendingSince)
}

// recordChange adds a change to the history and the stream. old or item is nil if the item does not exist.
func (fx *fixture) recordChange(caller *process, k key, old, item table.Item) {
	if fx.capture != nil && fx.capture.recordCaptureChange(caller, k, old, item) {
		return
	}
	switch getItemKind(k) {
	case "intent":
		in := fx.intents[must(strconv.Atoi(k.Sort))]
		in.commits, fx.applied = append(in.commits, fx.getLogicalTime()), append(fx.applied, in)
		if in.schedule != nil {
			fx.recordScheduleCommit(in.schedule)
		}
	case "schedule":
		if item != nil {
			fx.injectScheduleDamage(item)
		}
	case "pending":
		item = fx.recordPendingChange(caller, k, item)
	case "parked":
		e := fx.events[parseKeyEventID(k)]
		if e.parked = item; item != nil {
			e.parkings = append(e.parkings, parking{fx.getLogicalTime(), e.item, item})
		}
	case "retained":
		fx.recordRetainedChange(caller, k, old, item)
	case "cursor":
		fx.recordCursorChange(k, old, item)
	case totals:
		fx.items[k] = item
	case "failure":
		fx.recordFailureChange(caller, k, old, item)
	case "held":
		fx.reached[heldEarly] += countIf(old == nil)
	case "inbox":
		fx.recordInboxChange(caller, k, old, item)
	}
	fx.emitStreamRecord(k, old, item)
	fx.releaseDelayedCalls(caller, k)
}

func parseKeyEventID(pending key) string {
	return pending.Sort[strings.LastIndexByte(pending.Sort, '#')+1:]
}

func (fx *fixture) recordPendingChange(caller *process, k key, item table.Item) table.Item {
	e := fx.events[parseKeyEventID(k)]
	if item == nil {
		e.pendingSince = time.Time{}
		return nil
	}
	isNew := e == nil
	if isNew {
		e = &event{body: getString(item["cloudevent"])}
		envelope, payload, err := events.Decode(e.body)
		e.Envelope, e.fault = must(envelope, err), fault(getStringMember(payload, "fault"))
		fx.events[e.ID], fx.committed = e, append(fx.committed, e)
		if r := fx.findSchedule(payload); r != nil {
			r.firings = append(r.firings, firing{fx.getLogicalTime(), caller, e})
			fx.logAction(caller, "fires "+r.Key, e.ID)
		}
		if e.fault != noFault {
			fx.injected[e.fault]++
			fx.logAction(nil, string(e.fault), e.ID)
		}
		if e.fault == unreadableEvent {
			item = fx.injectCorruption(item)
		}
	}
	bySweeper := !isNew && caller != nil && caller.component == sweeperComponent // it requeues a dropped event, or backdates a future-dated one
	if caller != nil && !bySweeper {
		e.commits = append(e.commits, fx.getLogicalTime())
	}
	if !bySweeper || e.pendingSince.IsZero() {
		e.pendingSince = time.Now()
	}
	e.item = item
	return item
}

// truncateText returns the first half of text. It ends on a rune boundary, because DynamoDB stores only valid UTF-8.
func truncateText(text string) string {
	return strings.ToValidUTF8(text[:len(text)/2], "")
}

// injectCorruption replaces a pending item with one that a faulty third-party writer could have put.
func (fx *fixture) injectCorruption(item table.Item) table.Item {
	item, body := maps.Clone(item), getString(item["cloudevent"])
	item["remark"] = newString("third-party attribute")
	item["cloudevent"] = pickRandom[types.AttributeValue](fx, newString(truncateText(body)), newString(""), newString("["+body+"]"), &types.AttributeValueMemberN{Value: "7"}, nil)
	if item["cloudevent"] == nil {
		delete(item, "cloudevent")
	}
	fx.table.storeItem(item)
	return item
}
