package promises

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"testing"
)

// The packages that hold a protocol's rules. transform has a stricter test of its own, which follows its imports.
var rules = []string{
	"transform", "routing", "transform/mesh", "node/audit", "internal/member/custody", "internal/base/signed",
	"ledger/book", "ledger/record", "node/entry/session",
}

var (
	// Of this module's other packages, manifest and model are imported only for their types.
	mayImport = regexp.MustCompile(`^(` +
		`bytes|cmp|errors|fmt|io|maps|regexp|slices|strings|sync|time|compress/flate|hash/crc32|(encoding|math|unicode)(/.*)?|` +
		`crypto/(ecdh|ecdsa|ed25519|hkdf|hmac|sha256)|` +
		`github.com/ipfs/go-cid|github.com/libp2p/go-libp2p/core/(peer|crypto)|github.com/ethereum/go-ethereum/(common|common/hexutil|crypto)|` +
		module + `(transform|routing|ledger/record|node/audit|internal/(base/(haar|memo|printable|signed)|member/manifest|model)))$`)
	// Rules are given the time and their source of randomness.
	mayNotCall = regexp.MustCompile(`^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|New.*)|rand\.(N|Int.*|Uint.*|Float.*|Norm.*|Shuffle|Perm)|fmt\.Print.*)$`)
)

func TestRulesHaveNoIOClockOrGoroutine(t *testing.T) {
	for _, dir := range rules {
		pkg, err := build.ImportDir(filepath.Join(root, dir), 0)
		must(t, err)
		for _, path := range pkg.Imports {
			if !mayImport.MatchString(path) {
				t.Errorf("%s imports %s", dir, path)
			}
		}
		for _, name := range pkg.GoFiles {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(pkg.Dir, name), nil, parser.SkipObjectResolution)
			must(t, err)
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.GoStmt:
					t.Errorf("%s/%s starts a goroutine", dir, name)
				case *ast.SelectorExpr:
					if from, ok := node.X.(*ast.Ident); ok && mayNotCall.MatchString(from.Name+"."+node.Sel.Name) {
						t.Errorf("%s/%s uses %s.%s", dir, name, from.Name, node.Sel.Name)
					}
				}
			}
		}
	}
}
