package admin

import (
	"context"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/dynabox/dynabox/internal/table"
)

// listCandidateSources returns sources and those of the stack's consumers. No item lists a table's sources.
func (d *Deployment) listCandidateSources(sources []string) []string {
	for _, output := range d.outputs.Consumers {
		sources = append(sources, newConsumer(output, nil).listSources()...)
	}
	return sortUnique(sources)
}

// listSearchSources returns the sources whose retained events a search reads.
func (d *Deployment) listSearchSources(options SearchOptions) []string {
	if options.Source != "" {
		return []string{options.Source}
	}
	return d.listCandidateSources(nil)
}

// queryRetained yields a subject's retained events of each source. An error is the last value.
func queryRetained(ctx context.Context, outbox *table.Table, sources []string, subject string, onProgress ProgressFunc) iter.Seq2[table.StoredEvent, error] {
	return func(yield func(table.StoredEvent, error) bool) {
		for _, source := range sources {
			if table.GetRetainedKey(source, subject, 0).Validate() != nil {
				continue // no such event can be stored
			}
			for e, err := range outbox.QueryRetainedRange(ctx, table.SubjectID{Source: source, Subject: subject}, 0, math.MaxUint64) {
				if onProgress.addCount(1); !yield(e, err) || err != nil {
					return
				}
			}
		}
	}
}

// findRetainedID returns the first retained event of options.Subject that has options.ID, with its data.
func (d *Deployment) findRetainedID(ctx context.Context, outbox *table.Table, options SearchOptions, onProgress ProgressFunc) ([]table.StoredEvent, error) {
	for e, err := range queryRetained(ctx, outbox, d.listSearchSources(options), options.Subject, onProgress) {
		if err != nil || strings.EqualFold(e.ID, options.ID) {
			return []table.StoredEvent{e}, err
		}
	}
	return nil, nil
}

// searchSubject is findSubject with the retained events that are in no other state. It reads those of the known sources
// first, because their keys have the subject.
func (d *Deployment) searchSubject(ctx context.Context, outbox *table.Table, options SearchOptions, onProgress ProgressFunc) ([]table.StoredEvent, error) {
	var retained []table.StoredEvent
	readRetained := func(sources []string) error {
		for e, err := range queryRetained(ctx, outbox, sources, options.Subject, onProgress) {
			if err != nil {
				return err
			}
			if !e.Time.Before(options.Since) {
				retained = append(retained, e.WithoutData())
			}
		}
		return nil
	}
	knownSources := d.listSearchSources(options)
	if err := readRetained(knownSources); err != nil {
		return nil, err
	}
	if onFound, unreported := options.OnFound, retained; onFound != nil {
		options.OnFound = func(found []Event) {
			onFound(append(mapSlice(unreported, convertMetadata), found...))
			unreported = nil
		}
	}
	found, err := findSubject(ctx, outbox, options, onProgress)
	if err != nil {
		return nil, err
	}
	err = readRetained(slices.DeleteFunc(sortUnique(listEventSources(found)), func(source string) bool { return slices.Contains(knownSources, source) }))
	isFound := map[[2]string]bool{}
	for _, e := range found {
		isFound[[2]string{e.Source, e.ID}] = true
	}
	found = append(found, slices.DeleteFunc(retained, func(e table.StoredEvent) bool { return isFound[[2]string{e.Source, e.ID}] })...)
	sortSubjectEvents(found)
	return found, err
}

// reloadEvent reads an event again, with its data.
func reloadEvent(ctx context.Context, outbox *table.Table, e table.StoredEvent) ([]table.StoredEvent, error) {
	if e.State != table.StateRetained {
		return outbox.ReloadEvent(ctx, e)
	}
	return table.CollectValues(outbox.QueryRetainedRange(ctx, table.SubjectID{Source: e.Source, Subject: e.Subject}, e.Sequence-1, e.Sequence), nil)
}
