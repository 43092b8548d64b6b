package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/table"
)

// CausationNode is an event, without its data, at its depth in a causation tree.
type CausationNode struct {
	Event
	CausationID string `json:"causationId,omitempty"`
	Depth       int    `json:"depth"` // 0 for a root
}

// CorrelationSearch finds the events whose correlation id or id is a given one. No index has the correlation id, so
// it reads every outbox's unpublished events and its history. It is not safe for concurrent use.
type CorrelationSearch struct{ scan *eventScan }

// StartCorrelationSearch returns a search of the history from since, which starts at origin. If correlationID is a
// UUIDv7, both default to the time that it was generated. Otherwise they default to all history and to now.
func (d *Deployment) StartCorrelationSearch(ctx context.Context, correlationID string, since, origin time.Time) (*CorrelationSearch, error) {
	if correlationID == "" || len(correlationID) > events.MaxIDBytes {
		return nil, fmt.Errorf("the correlation id is %d bytes; it must be 1 to %d", len(correlationID), events.MaxIDBytes)
	}
	outboxes, err := d.openAllOutboxes(ctx)
	if err != nil {
		return nil, err
	}
	generatedAt := clock.ParseUUIDTime(correlationID)
	if since.IsZero() && !generatedAt.IsZero() && generatedAt.Before(time.Now()) {
		since = generatedAt.Add(-maxClockSkew)
	}
	scan := newEventScan(func(stored table.StoredEvent) (table.StoredEvent, bool) {
		if isPublishedBefore(stored, since) || !strings.EqualFold(stored.CorrelationID, correlationID) && !strings.EqualFold(stored.ID, correlationID) {
			return stored, false
		}
		match := stored.WithoutData()
		match.CausationID = strings.Clone(stored.CausationID)
		return match, true
	})
	scan.limitErr = fmt.Errorf("correlation id %q has more than %s; select fewer with --since", correlationID, display.FormatCount(maxScanMatches, "event"))
	for _, outbox := range outboxes {
		history, err := table.GatherShards(ctx, func(ctx context.Context, shard int) ([]table.EventRange, error) {
			return outbox.ListHistoryRanges(ctx, shard, since, cmp.Or(origin, generatedAt, time.Now()))
		})
		if err != nil {
			return nil, err
		}
		for shard := range table.ShardCount {
			scan.addUnpublishedRanges(outbox, shard, "")
		}
		scan.addRanges(outbox, history...)
	}
	return &CorrelationSearch{scan}, nil
}

// ReadStep implements [Scan].
func (s *CorrelationSearch) ReadStep(ctx context.Context) (ScanProgress, error) {
	err := s.scan.readStep(ctx, nil)
	return ScanProgress{s.scan.readCount, s.scan.isComplete()}, err
}

// GetTree returns the events found so far, in depth-first order with the oldest sibling first.
func (s *CorrelationSearch) GetTree() []CausationNode {
	return sortByCausation(mapSlice(s.scan.listLatestMatches(), func(match searchMatch) CausationNode {
		return CausationNode{Event: convertMetadata(match.StoredEvent), CausationID: match.CausationID}
	}))
}

// ReadCausationTree runs a [CorrelationSearch] for options.CorrelationID to its end. It returns an error if it finds no event.
func (d *Deployment) ReadCausationTree(ctx context.Context, options SearchOptions, onProgress ProgressFunc) ([]CausationNode, error) {
	search, err := d.StartCorrelationSearch(ctx, options.CorrelationID, options.Since, time.Time{})
	if err == nil {
		err = search.scan.readRemaining(ctx, options.OnFound, onProgress)
	}
	if err != nil {
		return nil, err
	}
	if len(search.scan.matches) == 0 {
		return nil, fmt.Errorf("found no event with correlation id %q in the outbox or in the history that was read", options.CorrelationID)
	}
	return search.GetTree(), nil
}

// sortByCausation returns each node once, in depth-first order and with its Depth set.
func sortByCausation(nodes []CausationNode) (tree []CausationNode) {
	slices.SortFunc(nodes, func(a, b CausationNode) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Source, b.Source))
	})
	isFound, childIndexes := map[string]bool{}, map[string][]int{}
	for index, node := range nodes {
		isFound[node.ID] = true
		childIndexes[node.CausationID] = append(childIndexes[node.CausationID], index)
	}
	isVisited := make([]bool, len(nodes))
	var appendSubtree func(index, depth int)
	appendSubtree = func(index, depth int) {
		if isVisited[index] {
			return
		}
		isVisited[index], nodes[index].Depth = true, depth
		tree = append(tree, nodes[index])
		for _, childIndex := range childIndexes[nodes[index].ID] {
			appendSubtree(childIndex, depth+1)
		}
	}
	for index, node := range nodes {
		if !isFound[node.CausationID] {
			appendSubtree(index, 0)
		}
	}
	for index := range nodes { // a cycle of causation ids has no root
		appendSubtree(index, 0)
	}
	return tree
}
