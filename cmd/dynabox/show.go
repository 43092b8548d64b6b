package main

import (
	"cmp"
	"context"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
)

func (a *app) newShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show [ID] [--subject SUBJECT]",
		Short: "Show an event's state and the consumers that applied it",
		Long: "Finds an event by its id, or all of a subject's events, whether pending, parked, published or retained.\n" +
			"An id with --subject is read by key, and also finds a retained event that has left the history.",
		Example: formatExamples("dynabox show 01a3c0de-0000-7000-8000-000000000042 --stack Shop",
			"dynabox show --subject order/42 --since 2d --stack Shop", "dynabox show 01a3c0de-0000-7000-8000-000000000042 --raw > event.json"),
		Args: acceptArgs(0, 1),
	}
	var options admin.SearchOptions
	cmd.Flags().StringVar(&options.Subject, "subject", "", "find this `subject`'s events")
	cmd.Flags().StringVar(&options.Source, "source", "", "only this `source`, if several use the id or subject")
	addTimeFlag(cmd, &options.Since, display.ParseTime, "since", "with --subject or --correlation, read the history only from this time")
	cmd.Flags().StringVar(&options.CorrelationID, "correlation", "", "show the events that have this correlation `id` as a causation tree")
	raw := cmd.Flags().Bool("raw", false, "write only the stored events, including their data")
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, args []string) error {
		options.ID, options.OnFound = getOptionalArg(args, 0), newFoundPrinter()
		if options.CorrelationID != "" {
			if options.ID+options.Subject+options.Source != "" || *raw {
				return admin.UsageError("--correlation cannot be combined with an id, --subject, --source or --raw")
			}
			return a.showCausationTree(ctx, d, options)
		}
		options.WithData, options.WithReceipts, options.SingleSource = *raw || a.JSON, !*raw, *raw
		result, err := readWithProgress(ctx, "searching", d.SearchEvents, options)
		switch {
		case err != nil:
		case *raw:
			err = a.writeRawEvents(result.ReadEvents(ctx))
		case options.ID != "" && !a.JSON:
			err = a.writeEventDetails(result.ReadEvents(ctx))
		default:
			err = a.writeList(result.ReadEvents(ctx), listFormat[admin.Event]{
				header: []string{"committed", "id", "source", "type", "subject", "state", "consumers"}, formatRow: formatSubjectRow,
			})
		}
		return err
	})
	return cmd
}

// newFoundPrinter returns a function that prints a notice for each of the first previewLineCount distinct events.
func newFoundPrinter() func([]admin.Event) {
	isPrinted := map[[2]string]bool{}
	return func(found []admin.Event) {
		for _, e := range found {
			if key := [2]string{e.Source, e.ID}; !isPrinted[key] && len(isPrinted) < previewLineCount {
				isPrinted[key] = true
				printProgressNotice("Found " + e.FormatPreviewLine())
			}
		}
	}
}

func (a *app) writeRawEvents(list iter.Seq2[admin.Event, error]) error {
	var previousText string
	for event, err := range list {
		if err := cmp.Or(err, a.Err()); err != nil {
			return err
		}
		if text := event.GetStoredText(); text != previousText { // an event that is being settled is stored twice
			a.WriteRaw(text)
			previousText = text
		}
	}
	return nil
}

func (a *app) writeEventDetails(list iter.Seq2[admin.Event, error]) error {
	var rows [][]string
	for e, err := range list {
		if err != nil {
			return err
		}
		if rows != nil {
			a.WriteLine("")
		}
		rows = [][]string{{"Id", e.ID}, {"State", "not in the outbox or its history"}}
		if e.State != "" {
			rows = [][]string{
				{"Id", e.ID}, {"Source", formatOptional(e.Source)}, {"Type", formatOptional(e.Type)}, {"Subject", e.FormatPosition()},
				{"Committed", display.FormatTimeWithAge(e.Time)}, {"State", string(e.State) + " since " + display.FormatTimeWithAge(e.Since)},
			}
		}
		for name, value := range e.Metadata.All() {
			rows = append(rows, []string{"Metadata " + name, value})
		}
		if e.Hops > 0 {
			rows = append(rows, []string{"Hops", formatInteger(e.Hops)})
		}
		if e.Trail != "" {
			rows = append(rows, []string{"Trail", e.Trail})
		}
		if e.Reason != "" {
			rows = append(rows, []string{"Reason", e.Reason})
		}
		for _, receipt := range e.Inbox {
			rows = append(rows, []string{"Consumer " + receipt.Consumer, receipt.String()})
		}
		if len(e.Inbox) == 0 {
			rows = append(rows, []string{"Consumers", "no record"})
		}
		a.WriteTable(nil, rows)
	}
	return nil
}

func formatSubjectRow(e admin.Event) []string {
	var outcomes []string
	for _, receipt := range e.Inbox {
		outcomes = append(outcomes, receipt.Consumer+" "+string(receipt.Outcome))
	}
	return []string{display.FormatTime(e.Time), e.ID, e.Source, formatOptional(e.Type), e.FormatPosition(), string(e.State), formatOptional(strings.Join(outcomes, ", "))}
}
