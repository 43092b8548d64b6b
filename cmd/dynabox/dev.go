package main

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/spf13/cobra"

	"github.com/dynabox/dynabox/cmd/dynabox/internal/terminal"
	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/dev"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/relay"
)

const maxShownDataBytes = 200

func (a *app) newDevCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a table, a bus, the relay and the sweeper on this machine",
		Long: "Starts a local endpoint, prints the variables that point programs at it, and shows events as they flow.\n" +
			"It also serves the web console, and prints its URL.\n" +
			"A consumer's unchanged Lambda program attaches with AWS_LAMBDA_RUNTIME_API. All data is deleted on exit.",
		Example: formatExamples("dynabox dev", "dynabox dev --listen 127.0.0.1:4000 --table shop"),
		Args:    acceptArgs(0, 0),
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:4599", "the `address` to listen on; port 0 selects a free one")
	consoleAddress := cmd.Flags().String("console-listen", defaultConsoleAddress, "the loopback `address` of the web console")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := env.ParseAs[relay.Settings]()
		if parseError, ok := errors.AsType[env.ParseError](err); ok {
			err = parseError.Err // it already names the variable
		}
		if err != nil {
			return err
		}
		settings.Schema.Name = cmp.Or(a.options.Table, settings.Schema.Name)
		printer := &devPrinter{app: a}
		server, err := dev.StartServer(cmd.Context(), localdeploy.Options{
			Endpoint: emulator.Options{ListenAddress: *listen}, Table: emulator.Table(settings.Schema), History: settings.History,
			Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		}, printer)
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("another program listens on %s; stop it, or choose another address with --listen", *listen)
		}
		if err != nil {
			return err
		}
		webConsole, err := server.NewConsole(*consoleAddress)
		if err != nil {
			return errors.Join(fmt.Errorf("--console-listen: %w", err), server.Close())
		}
		printer.writeStartup(server, webConsole.GetURL())
		return server.RunWithConsole(cmd.Context(), webConsole)
	}
	return cmd
}

// devPrinter prints the events of the local deployment.
type devPrinter struct {
	*app
	mu sync.Mutex
}

// devRecord is one line of JSON. Kind says which of the other fields it has.
type devRecord struct {
	Kind        string            `json:"kind"`
	At          time.Time         `json:"at"`
	Environment map[string]string `json:"environment,omitempty"`
	RuntimeAPI  string            `json:"runtimeApi,omitempty"`
	Console     string            `json:"console,omitempty"`
	Consumer    string            `json:"consumer,omitempty"`
	ID          string            `json:"id,omitempty"`
	Event       jsontext.Value    `json:"event,omitempty"`
}

func (p *devPrinter) writeRecord(record devRecord, details ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	record.At = time.Now()
	p.WriteResult(record, func() {
		p.WriteLine("%s  %-9s  %s", display.FormatTime(record.At), record.Kind, strings.Join(details, "  "))
	})
}

func (p *devPrinter) writeStartup(server *dev.Server, consoleURL string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if address, err := netip.ParseAddrPort(server.GetRuntimeAPIAddress()); err == nil && !address.Addr().IsLoopback() {
		terminal.PrintNotice("Anyone who can reach %s can read and change everything in it, with no credentials.", address)
	}
	environ := server.GetEnvironment()
	record := devRecord{Kind: "started", At: time.Now(), Environment: env.ToMap(environ), RuntimeAPI: server.GetRuntimeAPIAddress(), Console: consoleURL}
	p.WriteResult(record, func() {
		p.WriteLine("# Listening on %s. In another terminal:", server.URL)
		for _, variable := range environ {
			p.WriteLine("export %s", display.QuoteWord(variable))
		}
		p.WriteLine("# Open the console:  %s", consoleURL)
		p.WriteLine("# Run a writer:      DYNABOX_SOURCE=my.service go run ./my/writer")
		p.WriteLine("# Attach a consumer: AWS_LAMBDA_RUNTIME_API=%s go run ./my/consumer", server.GetRuntimeAPIAddress())
	})
}

func (p *devPrinter) OnPublished(cloudEvent string) {
	e, data, err := events.Decode(cloudEvent)
	if err != nil { // not a dynabox event: it was put on the bus directly
		p.writeRecord(devRecord{Kind: "foreign"}, truncateText(cloudEvent))
		return
	}
	p.writeRecord(devRecord{Kind: "published", ID: e.ID, Event: jsontext.Value(cloudEvent)}, e.ID, e.Source, e.Type, display.FormatPosition(e.Subject, e.Sequence), truncateText(data))
}

func truncateText(text string) string {
	if len(text) <= maxShownDataBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxShownDataBytes], "") + "…"
}

func (p *devPrinter) OnAttached(c stackoutput.Consumer) {
	var sources []string
	for _, source := range c.Sources {
		sources = append(sources, fmt.Sprintf("%s from %s (%s)", display.FormatList(source.Types), source.Name, source.Kind))
	}
	for _, tableName := range c.CapturedTables {
		sources = append(sources, "the changes of table "+tableName)
	}
	p.writeRecord(devRecord{Kind: "attached", Consumer: c.Name}, c.Name+" subscribes to "+strings.Join(sources, "; "))
}

func (p *devPrinter) OnRejected(reason error) {
	terminal.PrintNotice("A program could not attach: %s", reason)
}

func (p *devPrinter) OnDelivered(consumer string, e events.Envelope, outcome dev.Outcome) {
	p.writeRecord(devRecord{Kind: string(outcome), Consumer: consumer, ID: e.ID}, formatOptional(e.ID), consumer)
}
