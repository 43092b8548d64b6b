// Package admin implements the operator's commands as methods of [Deployment] that take options and return data.
// Each change has a Plan method, which only reads, and returns a plan with an Apply method. Nothing here prints.
package admin

import "slices"

// ProgressFunc receives the number of events processed since its previous call. It may be called concurrently, and
// may be nil.
type ProgressFunc func(count int)

func (f ProgressFunc) addCount(count int) {
	if f != nil {
		f(count)
	}
}

// Summary is the part of every plan that an operator reads before confirming it.
type Summary struct {
	// Action completes the sentence "This will", and may continue with the risks. It is empty if there is nothing to do.
	Action string
	// Notices are complete sentences that precede Action.
	Notices []string
}

// mapSlice never returns nil, so an empty result is encoded as [] in JSON.
func mapSlice[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for index, value := range list {
		converted[index] = convert(value)
	}
	return converted
}

func sortUnique(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
