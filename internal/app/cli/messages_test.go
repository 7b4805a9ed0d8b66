package cli

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// messages returns every string in peernode's source, by its position.
func messages(t *testing.T) map[token.Position]string {
	all, positions := map[token.Position]string{}, token.NewFileSet()
	for _, root := range []string{"../../../internal", "../../../node", "../../../client", "../../../routing", "../../../ledger", "../../../transform"} {
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "bench": // It is simnet's.
				return fs.SkipDir
			case filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go"):
				return nil
			}
			file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					all[positions.Position(literal.Pos())], _ = strconv.Unquote(literal.Value)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func flagsOf(cmd *cobra.Command) (names []string) {
	cmd.InitDefaultHelpFlag()
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	}
	return names
}

func flagsUnder(cmd *cobra.Command) []string {
	names := flagsOf(cmd)
	for _, sub := range cmd.Commands() {
		names = append(names, flagsUnder(sub)...)
	}
	return names
}

func TestEveryCommandAndFlagThatAMessageNamesExists(t *testing.T) {
	var (
		command = regexp.MustCompile("(?m)(?:`|^ +|: +)peernode ([a-z][^`\n]*)")
		flag    = regexp.MustCompile(`(?:^|[^\w-])--([a-z][a-z0-9-]*)`)
		root    = NewCommand()
		known   = append(flagsUnder(root), "merge") // llama-gguf-split's
		checked int
	)
	wantFlags := func(at token.Position, text string, among []string) {
		for _, match := range flag.FindAllStringSubmatch(text, -1) {
			if !slices.Contains(among, match[1]) {
				t.Errorf("%s: there is no --%s for %q", at, match[1], text)
			}
		}
	}
	for at, message := range messages(t) {
		wantFlags(at, message, known)
		for _, match := range command.FindAllStringSubmatch(message, -1) {
			checked++
			line := match[1]
			cmd, rest, err := root.Find(strings.Fields(line))
			if err != nil || cmd == root || cmd.HasSubCommands() && len(rest) > 0 && !strings.HasPrefix(rest[0], "-") {
				t.Errorf("%s: there is no `peernode %s`", at, line)
				continue
			}
			wantFlags(at, line, flagsOf(cmd))
			needsName := cmd.Name() == "invite" && regexp.MustCompile(`--tune|--stage [^0]`).MatchString(line)
			if needsName && !strings.Contains(line, "--operator") {
				t.Errorf("%s: `peernode %s` needs --operator", at, line)
			}
		}
	}
	if checked < 40 {
		t.Errorf("only %d commands were found", checked)
	}
}
