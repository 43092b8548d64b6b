package main

import (
	"cmp"
	"iter"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/dynabox/dynabox/cmd/dynabox/internal/terminal"
)

func formatOptional(text string) string { return cmp.Or(text, "-") }

func formatInteger(value int) string { return humanize.Comma(int64(value)) }

// listFormat is the text form of a list.
type listFormat[Item any] struct {
	header    []string
	formatRow func(Item) []string
	compare   func(a, b Item) int // sorts each table, unless it is nil
	emptyText string              // replaces the table of an empty list
}

// writeList writes a JSON array, or one table for each terminal.MaxTableRows items.
func (a *app) writeList[Item any](list iter.Seq2[Item, error], format listFormat[Item]) error {
	array, isEmpty := a.NewJSONArray("", ""), true
	var buffered []Item
	flushRows := func() error {
		if format.compare != nil {
			slices.SortFunc(buffered, format.compare)
		}
		a.WriteRows(format.header, buffered, format.formatRow)
		buffered = buffered[:0]
		return a.Err()
	}
	for item, err := range list {
		if err != nil {
			return err
		}
		if isEmpty = false; a.JSON {
			err = array.Append(item)
		} else if buffered = append(buffered, item); len(buffered) == terminal.MaxTableRows {
			err = flushRows()
		}
		if err != nil {
			return err
		}
	}
	if a.JSON {
		return array.Close()
	}
	if isEmpty && format.emptyText != "" {
		a.WriteLine("%s", format.emptyText)
	}
	return flushRows()
}
