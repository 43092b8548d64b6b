package store

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
)

// applyEvent must agree with events.Decode on the id, the type and the data of an event that has a data member.
func FuzzApplyEvent(f *testing.F) {
	f.Add(`"id":"\u00e9","type":"opened","data":{"id":"b","type":"closed"}`)
	f.Add(`"data": [1] ,"type":"closed","id":"a"`)
	f.Add(`"id":"a","type":"opened","data":{`)
	aggregate := Aggregate[[]string]{reducersByType: map[string]func(*[]string, string) error{
		"opened": func(state *[]string, data string) error {
			*state = append(*state, data)
			return nil
		},
	}}
	f.Fuzz(func(t *testing.T, members string) {
		cloudEvent := `{"specversion":"1.0","source":"shop",` + members + `}`
		var state []string
		id, err := aggregate.applyEvent(&state, cloudEvent)
		if err != nil {
			require.Empty(t, state)
		}
		envelope, data, decodeErr := events.Decode(cloudEvent)
		if decodeErr != nil {
			return
		}
		require.Equal(t, envelope.Type == "opened", err == nil, err)
		if err == nil {
			require.Equal(t, envelope.ID, id)
			require.Len(t, state, 1)
			if state[0] != "" && state[0] != "null" {
				require.Equal(t, data, state[0])
			}
		}
	})
}
