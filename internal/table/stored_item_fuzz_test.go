package table_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/table"
)

// Command, counter, cursor, held, inbox and skip items must be read as they were written. An unreadable
// pending item must have the attributes of its key.
func FuzzItemAttributes(f *testing.F) {
	f.Add("shop#eu", "account/100%", "%23", uint64(1), uint32(1800000000))
	f.Add("é", " ", `["#"]`, uint64(1<<64-1), uint32(0))
	f.Fuzz(func(t *testing.T, source, subject, text string, sequence uint64, seconds uint32) {
		if joined := strings.Join([]string{source, subject, text}, " "); !utf8.ValidString(joined) || len(joined) > 200 || source == "" || subject == "" || text == "" || sequence == 0 {
			return
		}
		ctx, at := t.Context(), time.UnixMilli(int64(seconds)*1000+1).UTC()
		outbox, commitActions := newInMemoryTable(t)
		id, position := table.CursorID{Consumer: "ledger", Source: source, Subject: subject}, table.Position{Sequence: sequence, ID: text}

		command := table.Command{RequestHash: source, EventIDs: strings.Fields(text), At: at, Result: subject}
		require.Equal(t, command, table.ParseCommand(outbox.NewCommandPut(source, subject, text, command, at).Put.Item))
		counter := table.Counter{Position: position, IsRetained: sequence%2 == 0}
		require.Equal(t, counter, table.ParseCounter(outbox.NewCounterAdvance(source, subject, table.Counter{}, counter).Put.Item))
		cursor := table.Cursor{Position: position, EventTime: at, PreviousID: source, LeaseOwner: subject, LeaseUntil: at.Add(time.Minute)}
		require.Equal(t, cursor, table.ParseCursor(outbox.NewCursorMove(id, table.Position{}, cursor).Put.Item))
		held := table.Held{Sequence: sequence, CloudEvent: text, Since: at}
		require.Equal(t, held, table.ParseHeld(outbox.NewHeldPut(id, held).Item))
		record := table.InboxRecord{Outcome: table.Leased, At: at, Owner: text, LeaseUntil: at.Add(time.Minute), IsExternal: sequence%2 == 0}
		require.Equal(t, record, table.ParseInboxRecord(outbox.NewInboxPut(fixtureInbox, record, at).Put.Item))

		skip := table.Skip{CursorID: id, From: sequence - 1, To: sequence, EventIDs: []string{text}, By: source, Reason: subject, At: at}
		require.NoError(t, outbox.DismissEvent(ctx, skip, ""))
		skips, err := outbox.QuerySkips(ctx, id.Consumer, subject)
		require.NoError(t, err)
		require.Equal(t, []table.Skip{skip}, skips)

		envelope := events.Envelope{ID: text, Source: source, Subject: subject, Sequence: sequence}
		put, err := outbox.NewPendingPut(&envelope, "{"+text+"]")
		require.NoError(t, err)
		commitActions(put)
		stored := collectValues(t, outbox.QueryEvents(ctx, table.StatePending, table.GetShard(subject), "", 0))
		require.Len(t, stored, 1)
		require.Error(t, stored[0].Unreadable)
		require.Equal(t, envelope, stored[0].Envelope)
		require.Equal(t, table.GetShard(subject), stored[0].GetShard())
	})
}

// A corrupt sweep record must be read as none, and any other must be read again after it is stored.
func FuzzGetLastSweep(f *testing.F) {
	sweep := table.Sweep{At: fixtureTime, Error: "é", UncountedShards: 1 << 63, Schedules: table.ScheduleSweep{IsUsed: true, Fired: 1}}
	sweep.Shards[1], sweep.Schedules.LookAheadCursors[2] = table.ShardProgress{After: "a#b", Started: fixtureTime}, "c"
	text, err := json.Marshal(sweep)
	require.NoError(f, err)
	f.Add(string(text))
	f.Add(`{"at":"2027-01-04T10:00:00+01:00","published":1}`)
	f.Add(`{"at":"2027-01-04T10:00:00Z","ranges":[{}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		outbox, commitActions := newInMemoryTable(t)
		item := table.NewStringItem(map[string]string{"pk": table.MetaPartition, "sk": "sweep", "dynabox_sweep": text})
		commitActions(types.TransactWriteItem{Put: &types.Put{TableName: &outbox.Name, Item: item}})
		var expected table.Sweep
		if json.Unmarshal([]byte(text), &expected) != nil {
			expected = table.Sweep{}
		}
		for range 2 {
			actual, err := outbox.GetLastSweep(t.Context())
			require.NoError(t, err)
			requireSameJSON(t, expected, actual)
			require.NoError(t, outbox.SaveSweep(t.Context(), &actual))
		}
	})
}
