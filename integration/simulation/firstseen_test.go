package simulation

import (
	"encoding/binary"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

const lateStart coveragePoint = "subject that starts after its first event"

// lateConsumerScenario is the main scenario with a ledger that starts at store.FirstSeen. Its default seeds have no long
// outage, and are large enough to have a backlog at the first delivery.
var lateConsumerScenario = scenario{
	runPhases: (*fixture).runMainPhases, ledgerStart: store.FirstSeen, firstSeed: 10, seedCount: 2,
	checkers:            append([]checker{{"start time", checkStartTime}}, allCheckers...),
	countCoveragePoints: func(fx *fixture) { fx.reached[lateStart] = len(fx.listLastSkippedEvents()) },
	coveragePoints:      []coveragePoint{lateStart},
}

func TestLateConsumerSimulation(t *testing.T) { lateConsumerScenario.checkSeeds(t) }

// listLastSkippedEvents returns the event just before each subject's start.
func (fx *fixture) listLastSkippedEvents() []*event {
	return slices.DeleteFunc(slices.Clone(fx.committed), func(e *event) bool {
		return !fx.isBeforeStart(ledger, e) || e.Sequence != fx.startSequences[e.getOrderingKey()]
	})
}

// checkStartTime requires that a late ledger skips no event that was emitted after its first delivery.
func checkStartTime(fx *fixture, fail reportFunc) {
	for _, e := range fx.listLastSkippedEvents() {
		id := uuid.MustParse(e.ID)
		emittedAt := time.UnixMilli(int64(binary.BigEndian.Uint64(id[:]) >> 16)) // the first 48 bits of a UUIDv7
		if delay := emittedAt.Sub(fx.firstDeliveries[e.Source]); delay > min(fx.skewLimit, functionSkew) {
			fail(e.ID, "was emitted %s after the first delivery, and was skipped", delay)
		}
	}
}

// recordCursorChange records a subscription's first delivery, or a cursor that is created before any event is applied.
func (fx *fixture) recordCursorChange(k key, old, item table.Item) {
	parts := strings.Split(k.Sort, "#")
	switch {
	case old != nil || parts[2] != ledger:
	case item["dynabox_sequence"] == nil:
		fx.firstDeliveries[parts[1]] = time.Now()
	case getString(item["dynabox_id"]) == "":
		fx.startSequences[parts[1]+" "+must(url.PathUnescape(parts[0]))] = uint64(getNumber(item["dynabox_sequence"]))
	}
}

// isBeforeStart reports whether e precedes the start of a late ledger, which must dead-letter it. The operator discards it.
func (fx *fixture) isBeforeStart(consumer string, e *event) bool {
	return consumer == ledger && fx.ledgerStart == store.FirstSeen && 0 < e.Sequence && e.Sequence <= fx.startSequences[e.getOrderingKey()]
}
