// Package console is what peernode and simnet share: how they start and stop, and how they show progress, logs and results.
package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// Main runs a command and returns its exit status. The first interrupt ends the command's context, and a second the process.
func Main(root *cobra.Command) int {
	quietLibraries()
	prepareTerminal()
	ctx, stop := watchSignals()
	defer stop()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return 130
	}
	message := err.Error()
	if names := variablesInEffect(cmd); len(names) > 0 { // Any of them may be the cause, and none is on the screen.
		message += " (set in the environment: " + strings.Join(names, ", ") + ")"
	}
	if lines, ok := root.ErrOrStderr().(*jsonLines); ok {
		lines.log.Error(message)
	} else {
		Printf(root.ErrOrStderr(), "%s: %s\n", root.Name(), printable.Text(message))
	}
	return 1
}

// Printf is for progress and prose, whose loss is no reason to stop.
func Printf(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }

// JSON writes one value.
func JSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// NewTable aligns the tab-separated cells of the lines written to it, once it is flushed. An empty line starts a new table.
func NewTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// IsTerminal reports whether a stream is one.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
