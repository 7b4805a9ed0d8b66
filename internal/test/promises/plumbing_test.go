package promises

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	wording = regexp.MustCompile(`\.Error\(\)|\.(Message|Why)\b`)
	search  = regexp.MustCompile(`^(strings|bytes)\.(Contains|Has|Cut|Index|LastIndex|EqualFold)|\.(Match|Find)\w*$`)
	// The page's scripts are searched as text.
	scriptSearch = regexp.MustCompile(`\b(message|messageOf\(\w*\)|why|advice)\??\s*(\.(includes|startsWith|endsWith|indexOf|match|search)\(|[=!]==? *"[^"])|\.(test|exec)\([^)]*\b(message|messageOf|why|advice)\b`)
)

// matchesWording reports whether a node searches an error's text, or compares it with words.
func matchesWording(node ast.Node) bool {
	isWording := func(e ast.Expr) bool { return e != nil && wording.MatchString(types.ExprString(e)) }
	isWords := func(e ast.Expr) bool {
		literal, ok := e.(*ast.BasicLit)
		return ok && literal.Kind == token.STRING && literal.Value != `""`
	}
	switch node := node.(type) {
	case *ast.CallExpr:
		return slices.ContainsFunc(node.Args, isWording) && search.MatchString(types.ExprString(node.Fun))
	case *ast.BinaryExpr:
		return (node.Op == token.EQL || node.Op == token.NEQ) && (isWords(node.Y) && isWording(node.X) || isWords(node.X) && isWording(node.Y))
	case *ast.SwitchStmt:
		return isWording(node.Tag)
	}
	return false
}

func TestNothingMatchesOnAnErrorsWording(t *testing.T) {
	for _, code := range []string{`strings.Contains(err.Error(), "credit")`, `refusal.Message == "busy"`, `pattern.MatchString(err.Error())`} {
		if e, err := parser.ParseExpr(code); err != nil || !matchesWording(e) {
			t.Errorf("this check would miss %s", code)
		}
	}
	for _, code := range []string{`error.message.includes("credit")`, `/credit/.test(messageOf(error))`, `peer.why === "busy"`} {
		if !scriptSearch.MatchString(code) {
			t.Errorf("this check would miss %s", code)
		}
	}
	for name, file := range goFiles(t) {
		for node := range ast.Preorder(file) {
			// Ethereum nodes give no code for a transaction that is outbid.
			if matchesWording(node) && name != "ledger/chain/bid.go" {
				t.Errorf("%s matches on an error's wording; give the refusal a wire.Code, or use errors.Is", name)
			}
		}
	}
	for name, script := range sources(t, "internal/app/web/page", ".js") {
		if found := scriptSearch.FindString(script); found != "" {
			t.Errorf("%s matches on an error's wording: %s", name, found)
		}
	}
}

func TestByteOrderMarksAndTheProtocolVersionHaveOnePlaceEach(t *testing.T) {
	for home, pattern := range map[string]*regexp.Regexp{
		"internal/base/bom/bom.go":     regexp.MustCompile(`(?i)\\ufeff|0xfeff|\\xef\\xbb|BOMOverride`),
		"internal/net/wire/version.go": regexp.MustCompile(`"/gimbal/[a-z/]+/\d+"`),
	} {
		for name, source := range sources(t, ".", ".go") {
			if found := pattern.FindString(source); found != "" && name != home && !strings.HasSuffix(name, "_test.go") {
				t.Errorf("%s has %s; use %s", name, found, home)
			}
		}
	}
}
