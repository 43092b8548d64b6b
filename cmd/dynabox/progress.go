package main

import (
	"context"

	"github.com/dynabox/dynabox/cmd/dynabox/internal/terminal"
	"github.com/dynabox/dynabox/internal/admin"
)

// previewLineCount is the height of a standard terminal.
const previewLineCount = 24

// runWithProgress shows a progress bar while run runs. total may be an estimate, or terminal.UnknownTotal.
func runWithProgress[Result any](ctx context.Context, description string, total int, run func(context.Context, admin.ProgressFunc) (Result, error)) (Result, error) {
	progress := terminal.NewProgress(description, total)
	defer progress.Close()
	return run(ctx, progress.AddCount)
}

// readWithProgress is runWithProgress for a read that takes options, and whose total is unknown.
func readWithProgress[Options, Result any](
	ctx context.Context, description string, read func(context.Context, Options, admin.ProgressFunc) (Result, error), options Options,
) (Result, error) {
	return runWithProgress(ctx, description, terminal.UnknownTotal, func(ctx context.Context, onProgress admin.ProgressFunc) (Result, error) {
		return read(ctx, options, onProgress)
	})
}

// newPreview returns a preview that prints up to previewLineCount notices.
func newPreview[Item any](formatLine func(Item) string) admin.Preview[Item] {
	return admin.Preview[Item]{Limit: previewLineCount, Show: func(items []Item) {
		for _, item := range items {
			printProgressNotice(formatLine(item))
		}
	}}
}

// printProgressNotice prints a notice while a progress bar is open.
func printProgressNotice(text string) {
	terminal.ClearProgress()
	terminal.PrintNotice("%s", text)
}
