package promises

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/app/cli"
	"github.com/gimbal/gimbal/simnet"
)

// The lists in testdata only grow. A line goes into api.txt by hand, when the user docs begin to show that name.
// At a release, commands.txt is brought up to date with: go test ./internal/test/promises -release
var release = flag.Bool("release", false, "add new commands and flags to testdata/commands.txt")

const (
	module = "github.com/gimbal/gimbal/"
	root   = "../../.."
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// compile returns the export data of some packages and their dependencies, by import path.
func compile(t *testing.T, patterns ...string) map[string]string {
	list := exec.Command("go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, patterns...)...)
	list.Dir, list.Stderr = root, t.Output()
	out, err := list.Output()
	must(t, err)
	files := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	return files
}

func wantReleased(t *testing.T, list string, present []string) (released string) {
	data, err := os.ReadFile(list)
	must(t, err)
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); !slices.Contains(present, line) {
			t.Errorf("this was released, and is gone or has changed: %s", line)
		}
	}
	return string(data)
}

var (
	goExample = regexp.MustCompile("(?s)```go\n.*?```")
	goName    = regexp.MustCompile(`\b(attack|attacker|client|ledger|node|simnet)\.[A-Z]\w*`)
)

func TestTheDocumentedGoAPI(t *testing.T) {
	public := []string{"./client", "./ledger", "./node", "./simnet", "./simnet/attack", "./simnet/attack/attacker", "./simnet/attack/dense"}
	files := compile(t, public...)
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	a := api{seen: map[types.Type]bool{}}
	for _, dir := range public {
		pkg, err := imports.Import(module + strings.TrimPrefix(dir, "./"))
		must(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				a.addObject(pkg.Name()+"."+name, object)
			}
		}
	}
	promised := "\n" + wantReleased(t, "testdata/api.txt", a.lines)
	for page, text := range sources(t, ".", ".md") {
		if page != "README.md" && !within(page, "docs") || within(page, "docs/internals") {
			continue
		}
		for _, name := range goName.FindAllString(strings.Join(goExample.FindAllString(text, -1), "\n"), -1) {
			if !strings.Contains(promised, "\n"+name+" ") {
				t.Errorf("%s shows %s, which testdata/api.txt does not list", page, name)
			}
		}
	}
}

// An api has a line for each name that a program can reach, those of internal types included.
type api struct {
	lines []string
	seen  map[types.Type]bool
}

func (a *api) add(words ...string) {
	a.lines = append(a.lines, strings.TrimSpace(strings.Join(words, " ")))
}

func (a *api) addObject(name string, object types.Object) {
	if constant, ok := object.(*types.Const); ok {
		a.add(name, "const", a.spell(object.Type()), "=", constant.Val().ExactString())
	} else {
		a.add(name, a.spell(object.Type()))
	}
}

// spell leaves out the names of parameters, and adds each of this module's types that it meets.
func (a *api) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		name := types.TypeString(t, (*types.Package).Name)
		if pkg := t.Obj().Pkg(); pkg != nil && strings.HasPrefix(pkg.Path(), module) && !a.seen[t] {
			a.seen[t] = true
			a.addMembers(name, t)
		}
		return name
	case *types.Pointer:
		return "*" + a.spell(t.Elem())
	case *types.Slice:
		return "[]" + a.spell(t.Elem())
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", a.spell(t.Key()), a.spell(t.Elem()))
	case *types.Signature:
		params := a.spellAll(t.Params())
		if t.Variadic() {
			params += "..."
		}
		return strings.TrimSuffix(fmt.Sprintf("func(%s) (%s)", params, a.spellAll(t.Results())), " ()")
	default:
		return types.TypeString(t, (*types.Package).Name)
	}
}

func (a *api) spellAll(tuple *types.Tuple) string {
	var each []string
	for v := range tuple.Variables() {
		each = append(each, a.spell(v.Type()))
	}
	return strings.Join(each, ", ")
}

func (a *api) addMembers(name string, t *types.Named) {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() || field.Embedded() {
				a.add(name+"."+field.Name(), a.spell(field.Type()), fields.Tag(i))
			}
		}
	} else {
		a.add(name, "is", a.spell(t.Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			a.add(name+"."+method.Obj().Name(), a.spell(method.Type()))
		}
	}
}

var helpVariable = regexp.MustCompile(`\[(\$\w+)\]$`)

// commandLines has a line for each command and flag that help shows, with the flag's variable.
func commandLines(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath()}
	cmd.InitDefaultVersionFlag()
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		line := cmd.CommandPath()
		if flag.Shorthand != "" {
			line += " -" + flag.Shorthand + ","
		}
		line += " --" + flag.Name
		if match := helpVariable.FindStringSubmatch(flag.Usage); match != nil {
			line += " " + match[1]
		}
		if !flag.Hidden {
			lines = append(lines, line)
		}
	})
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			lines = append(lines, commandLines(child)...)
		}
	}
	return lines
}

func TestTheCommandsFlagsAndVariables(t *testing.T) {
	present := append(commandLines(cli.NewCommand()), commandLines(simnet.NewCommand())...)
	const list = "testdata/commands.txt"
	if wantReleased(t, list, present); *release && !t.Failed() {
		slices.Sort(present)
		must(t, os.WriteFile(list, []byte(strings.Join(slices.Compact(present), "\n")+"\n"), 0o644))
	}
}
