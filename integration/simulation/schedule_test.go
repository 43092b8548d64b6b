package simulation

import (
	"maps"
	"strconv"
	"time"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

// scheduleChange is a call of Tx.Schedule, or of Tx.CancelSchedule if dueAt is zero.
type scheduleChange struct {
	table.ScheduleID
	dueAt     time.Time
	account   string
	isOrdered bool
	isDamaged bool // its item is corrupted until the fix phase
}

// scheduleRecord is the history of one intent's scheduleChange.
type scheduleRecord struct {
	scheduleChange
	event      events.Event
	committed  logicalTime
	superseded logicalTime // the next commit of a change to its key
	firings    []firing
	intactItem table.Item // nil unless the stored item is corrupted
}

type firing struct {
	logicalTime
	process *process
	event   *event
}

// isWaiting reports whether the schedule must still fire.
func (r *scheduleRecord) isWaiting() bool {
	return !r.dueAt.IsZero() && !r.superseded.hasOccurred() && len(r.firings) == 0
}

func (fx *fixture) drawScheduleID(source string) table.ScheduleID {
	return table.ScheduleID{Source: source, Key: "timer-" + strconv.Itoa(fx.random.IntN(fx.commandCount/4))}
}

func (fx *fixture) drawScheduleChange(id table.ScheduleID) *scheduleChange {
	change := &scheduleChange{ScheduleID: id, account: fx.drawAccount(), isOrdered: fx.drawBool(0.5)}
	if fx.drawBool(0.25) {
		return change
	}
	delay := fx.drawDuration(10*time.Millisecond, 5*time.Second) // the baseline phase must have time to apply the event
	if fx.areFaultsEnabled {
		// 16 minutes exceed SQS's maximum delay, so only the sweeper can send such a pointer to the queue.
		delay = pickRandom(fx, -time.Hour, 0, delay, 10*delay, 50*delay, 16*time.Minute)
		change.isDamaged = delay < 0 && (fx.defect.onlyFault == damagedSchedule || fx.badEventRate > 0 && fx.drawBool(0.5))
	}
	change.dueAt = time.Now().Add(delay)
	return change
}

// changeSchedule adds change, if any, to tx. The event's data identifies the intent, because its id is not yet known.
func (in *intent) changeSchedule(tx *store.Tx, change *scheduleChange) {
	if change == nil {
		return
	}
	r := &scheduleRecord{scheduleChange: *change}
	if in.schedule = r; r.dueAt.IsZero() {
		tx.CancelSchedule(r.Key)
		return
	}
	data := eventData{Subject: r.account, Account: r.account, ScheduledBy: strconv.Itoa(in.index)}
	switch {
	case r.Source == billingSource:
		r.event = invoiced{orderedData{data}}
	case r.isOrdered:
		r.event = moved{orderedData{data}}
	default:
		r.event = placed{data}
	}
	tx.Schedule(r.Key, r.dueAt, r.event)
}

// findSchedule returns the schedule of an event's data, or nil if the event was emitted directly.
func (fx *fixture) findSchedule(data string) *scheduleRecord {
	index, err := strconv.Atoi(getStringMember(data, "scheduledBy"))
	if err != nil {
		return nil
	}
	return fx.intents[index].schedule
}

// recordScheduleCommit derives the state of a key from the committed intents, and not from the schedule items.
func (fx *fixture) recordScheduleCommit(r *scheduleRecord) {
	if previous := fx.currentSchedules[r.GetItemKey()]; previous != nil {
		previous.superseded = fx.getLogicalTime()
	}
	r.committed, fx.currentSchedules[r.GetItemKey()], fx.schedules = fx.getLogicalTime(), r, append(fx.schedules, r)
}

// injectScheduleDamage truncates the event of a schedule item that was just written, if its change is marked isDamaged.
func (fx *fixture) injectScheduleDamage(item table.Item) {
	body := getString(item["cloudevent"])
	_, data, err := events.Decode(body)
	if r := fx.findSchedule(must(data, err)); r.isDamaged && !fx.areEventsFixed {
		fx.injected[damagedSchedule]++
		fx.logAction(nil, string(damagedSchedule), r.Key)
		r.intactItem, item = item, maps.Clone(item)
		item["cloudevent"] = newString(truncateText(body))
		fx.table.storeItem(item)
	}
}

func (fx *fixture) repairSchedules() {
	for _, r := range fx.schedules {
		if r.intactItem != nil && r.isWaiting() {
			fx.logAction(nil, "operator repairs", r.Key)
			fx.table.storeItem(r.intactItem)
			fx.flushChanges(nil)
		}
		r.intactItem = nil
	}
}

// raceWithFiring replaces or cancels a schedule that c is about to read in order to fire it. A writer at a random time would
// rarely commit in the few milliseconds before the firing transaction.
func (fx *fixture) raceWithFiring(c *call) {
	if !fx.areFaultsEnabled || c.itemKind != "schedule" || c.operation != "GetItem" && c.operation != "BatchGetItem" {
		return
	}
	if r := fx.currentSchedules[c.keys[0]]; r != nil && r.Source == ordersSource && r.isWaiting() && !r.isDamaged && fx.drawBool(0.3) {
		fx.submitCommand(command{schedule: fx.drawScheduleChange(r.ScheduleID)}, 1)
	}
}

// hasDueSchedule reports whether an intact schedule is due and unfired.
func (fx *fixture) hasDueSchedule() bool {
	for _, r := range fx.schedules {
		if r.isWaiting() && r.intactItem == nil && !r.dueAt.After(time.Now()) {
			return true
		}
	}
	return false
}

// findOverdueSchedule returns the unfired schedule with the earliest due time, of those that were committed by when.
func (fx *fixture) findOverdueSchedule(when logicalTime) (oldest pendingEvent) {
	for _, r := range fx.schedules {
		if age := when.at.Sub(r.dueAt); r.isWaiting() && r.committed.hasOccurredBy(when) && age > oldest.age {
			oldest = pendingEvent{r.Key, age}
		}
	}
	return oldest
}

// checkSchedules verifies P9: a scheduled event is emitted once, never early, unless a cancellation or replacement
// committed first.
func checkSchedules(fx *fixture, fail reportFunc) {
	for _, in := range fx.intents {
		r := in.schedule
		if r == nil {
			continue
		}
		if len(r.firings) > 1 {
			fail(r.Key, "fired %d times", len(r.firings))
		}
		if r.isWaiting() && r.committed.hasOccurredBy(fx.drainEnd) {
			fail(r.Key, "was scheduled by %s, and never fired", in.process)
		}
		for _, f := range r.firings {
			switch {
			case !r.committed.hasOccurredBy(f.logicalTime):
				fail(r.Key, "was fired by %s without a commit", f.process)
			case r.superseded.hasOccurredBy(f.logicalTime):
				fail(r.Key, "was fired by %s after its cancellation or replacement", f.process)
			case f.at.Add(f.process.skew).Before(r.dueAt) || f.event.Time.Before(r.dueAt):
				fail(r.Key, "was fired early by %s: at %s, and due at %s", f.process, f.logicalTime, r.dueAt.Sub(epoch))
			case f.event.Source != r.Source || f.event.Type != r.event.EventType() || f.event.Subject != r.account:
				fail(r.Key, "was fired as a different event: %s", f.event.body)
			}
		}
		isPrecise := fx.scheduleQueue != nil && r.event != nil && r.committed.hasOccurredBy(fx.baselineEnd) && fx.baselineEnd.at.Sub(r.dueAt) > maxLatency
		if due := (logicalTime{at: r.dueAt}); isPrecise && !r.superseded.isWithinMaxLatency(due) && (len(r.firings) == 0 || !r.firings[0].isWithinMaxLatency(due)) {
			fail(r.Key, "was late, though the schedule queue had no fault")
		}
	}
}

// checkOverdueAlarm requires that ScheduleOverdue fires when a sweep leaves a schedule unfired for maxPendingAge, and
// clears after the drain.
func checkOverdueAlarm(fx *fixture, fail reportFunc) {
	for _, s := range fx.sweepSnapshots {
		if s.overdue.age > maxPendingAge && !fx.isAlarmFiring("ScheduleOverdue", s.at.Add(time.Minute)) {
			fail(s.overdue.id, "had been due for %s at %s, but ScheduleOverdue did not fire", s.overdue.age, s.at.Sub(epoch))
		}
	}
	if len(fx.undrained) == 0 && fx.isAlarmFiring("ScheduleOverdue", fx.drainEnd.at) {
		fail(string(sweeperComponent), "keeps the alarm ScheduleOverdue firing after the drain")
	}
}
