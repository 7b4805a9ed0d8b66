package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/model/corpus"
)

const dataHelp = "The data is plain text, or messages, prompts and completions, Alpaca, ShareGPT or texts,\nin JSON Lines, a JSON array, CSV, TSV or Parquet."

// readData reads one byte too many of a file that is too large, which corpus then refuses.
func readData(path string) ([]byte, error) {
	if path == "" {
		return nil, errors.New("give --data a file of text or examples; --help lists the formats")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--data: %w", err)
	}
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil, errors.Join(fmt.Errorf("%s is a folder, which only `peernode train` reads; give --data one of its files", path), file.Close())
	}
	data, err := io.ReadAll(io.LimitReader(file, corpus.MaxFileBytes+1))
	return data, errors.Join(err, file.Close())
}

// dryRunJSON is what --dry-run prints with --json.
type dryRunJSON struct {
	Data    corpus.Summary `json:"data"`
	Example string         `json:"example"`
	Plan    string         `json:"plan"`
}

// dryRunFlag adds --dry-run to a command that has --json. Call preview before anything is spent, and stop if the run is dry.
func dryRunFlag(cmd *cobra.Command) (preview func(data corpus.Summary, markedExample, plan string) (isDry bool, _ error)) {
	isDry := cmd.Flags().Bool("dry-run", false, "say what was understood of the data, show one example with what is learnt marked, and spend nothing")
	return func(data corpus.Summary, example, plan string) (bool, error) {
		if !*isDry {
			console.Printf(cmd.ErrOrStderr(), "%s\n%s\n", data, plan)
			return false, nil
		}
		if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
			return true, console.JSON(cmd.OutOrStdout(), dryRunJSON{data, example, plan})
		}
		console.Printf(cmd.OutOrStdout(), "%s\n\nThis is one example. What is learnt is between « and ».\n\n%s\n\nWithout --dry-run: %s\nNothing was spent.\n", data, printable.Text(example), plan)
		return true, nil
	}
}
