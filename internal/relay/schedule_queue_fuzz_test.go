package relay_test

import (
	"encoding/json/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	lambdaevents "github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/internal/table"
)

// failingHTTPClient fails every request, without a network.
type failingHTTPClient struct{}

func (failingHTTPClient) Do(*http.Request) (*http.Response, error) { return nil, errOutage }

// A message of the schedule queue must fire a due schedule once if it lists its pointer, and must not change a later one.
func FuzzFireScheduleMessage(f *testing.F) {
	const duePointer = `{"Source":"shop","Key":"due","Version":"due","DueAt":"2000-01-01T00:00:00Z","Subject":""}`
	f.Add(`[` + duePointer + `,` + duePointer + `]`)
	f.Add(`[{"Source":"shop","Key":"later","Version":"later","DueAt":"2000-01-01T00:10:00Z"}]`)
	f.Add(`[{"Source":"shop","Key":"later","Version":"later","DueAt":"2000-01-01T00:00:00Z"},{},null]`)
	f.Add(duePointer)
	f.Fuzz(func(t *testing.T, body string) {
		payload, err := json.Marshal(lambdaevents.SQSEvent{Records: []lambdaevents.SQSMessage{{EventSource: "aws:sqs", Body: body}}})
		if err != nil { // SQS rejects invalid UTF-8
			return
		}
		runFixture(t, func(f *fixture) {
			storeSchedule := func(key string, delay time.Duration) (schedule, pointer table.Item) {
				cloudEvent, err := (&events.Envelope{ID: key, Source: "shop", Type: key, Time: time.Now()}).Encode("{}")
				require.NoError(f, err)
				puts := f.table.NewSchedulePuts(table.SchedulePointer{Source: "shop", Key: key, Version: key, DueAt: time.Now().Add(delay)}, cloudEvent, table.Unordered)
				f.putItem(puts[0].Put.Item)
				f.putItem(puts[1].Put.Item)
				return puts[0].Put.Item, puts[1].Put.Item
			}
			storeSchedule("due", 0)
			laterSchedule, laterPointer := storeSchedule("later", 10*time.Minute)

			queue := relay.NewScheduleQueue(aws.Config{
				Region: "local", BaseEndpoint: new("http://127.0.0.1"), HTTPClient: failingHTTPClient{}, RetryMaxAttempts: 1,
			}, "http://127.0.0.1/schedules")
			response, err := relay.New(relay.Config{Table: f.table, Destination: f.destination, Address: busARN, ScheduleQueue: queue}).Invoke(f.Context(), payload)
			require.NoError(f, err)
			require.Empty(f, f.parseFailure(response))

			require.Subset(f, f.db.ListItems(), []table.Item{laterSchedule, laterPointer})
			require.Equal(f, 2, len(f.listItems(table.SchedulePrefix))+len(f.listPending()), "a schedule is either stored or fired")
			var expected table.SchedulePointer
			require.NoError(f, json.Unmarshal([]byte(duePointer), &expected))
			if pointers := new([]table.SchedulePointer); json.Unmarshal([]byte(body), pointers) == nil && len(*pointers) > 0 &&
				!slices.ContainsFunc(*pointers, func(p table.SchedulePointer) bool { return p != expected }) {
				require.Len(f, f.listPending(), 1)
			}
		})
	})
}
