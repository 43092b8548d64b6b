package admin

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/table"
)

// newSharedIDFixture parks two events with the returned UUIDv7. That of source "s" is on the first page of its shard,
// and that of source "z" is on a later page.
func newSharedIDFixture(t *testing.T) (f *fixture, id string) {
	f, id = newFixture(t), formatUUID(1)
	f.putOrdered(firstShardPageSize)
	f.putParked(events.Envelope{ID: id, Source: "z", Subject: "a", Sequence: 1}, "")
	return f, id
}

func TestParkedSelectionShowsTheFirstMatchAndThenFindsOtherSources(t *testing.T) {
	f, id := newSharedIDFixture(t)
	var counter readCounter
	readCountBySource := map[string]int64{}
	plan, err := f.deployment.PlanDiscard(t.Context(), ParkedSelection{IDs: []string{id}, Preview: Preview[Event]{10, func(shown []Event) {
		for _, event := range shown {
			readCountBySource[event.Source] = counter.Load()
		}
	}}}, counter.addCount)
	require.NoError(t, err)
	assert.Equal(t, map[string]int64{"s": firstShardPageSize, "z": firstShardPageSize + 1}, readCountBySource)
	assert.Equal(t, 2, plan.EventCount)
	assert.Equal(t, []string{"Id " + id + " selects an event of each of these sources: s, z. To select one, add --source."}, plan.Notices)

	plan, err = f.deployment.PlanDiscard(t.Context(), ParkedSelection{IDs: []string{id}, Source: "z"}, nil)
	require.NoError(t, err)
	require.NoError(t, plan.Apply(t.Context(), f.createBackup(), ignoreEvent))
	assert.Equal(t, []string{"s"}, sortUnique(listEventSources(f.listParked())))
	assert.Len(t, f.listParked(), firstShardPageSize)
}

func TestSkipRequiresTheSourceOfASharedID(t *testing.T) {
	f, id := newSharedIDFixture(t)
	puts := f.outbox.NewFailurePuts(table.InboxID{Consumer: "billing", Source: "expired", EventID: id}, table.Failure{Attempts: 1})
	f.outbox.WriteItems(t.Context(), nil, puts)
	require.NoError(t, table.GetFirstError(puts))

	options := SkipOptions{Consumer: "billing", EventID: id, Reason: "test"}
	_, err := f.deployment.PlanSkip(t.Context(), options, nil)
	require.EqualError(t, err, "several sources match; add --source with one of: expired, s, z")

	options.Source = "z"
	plan, err := f.deployment.PlanSkip(t.Context(), options, nil)
	require.NoError(t, err)
	assert.Equal(t, "z", plan.GetRecord().Source)
}
