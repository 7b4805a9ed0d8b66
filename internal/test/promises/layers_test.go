package promises

import (
	"go/ast"
	"go/types"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The layering rule:
// a package imports only from its own folder in this list, and from earlier ones;
// internal/test is for tests, simnet and tools;
// the cores below do no I/O.
var layers = []string{
	"internal/base", "internal/model", "internal/compute", "internal/member", "internal/net", "transform", "routing", "ledger",
	"internal/train", "client", "internal/publish", "node", "internal/app", "internal/test", "simnet", "cmd", "tools", "contracts",
}

func within(dir, folder string) bool { return strings.HasPrefix(dir+"/", folder+"/") }

func layerOf(dir string) int {
	return slices.IndexFunc(layers, func(folder string) bool { return within(dir, folder) })
}

func TestImportsGoOneWay(t *testing.T) {
	for name, file := range goFiles(t) {
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer", name)
			continue
		}
		for _, spec := range file.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			switch {
			case !ours:
			case layerOf(imported) > layerOf(name):
				t.Errorf("%s imports %s, which is in a later layer", name, imported)
			case within(imported, "internal/test") && within(name, "cmd"), within(imported, "simnet") && within(name, "cmd/peernode"):
				t.Errorf("%s imports %s, which is for tests and measurements", name, imported)
			}
		}
	}
}

// The cores hold a protocol's rules. transform has a stricter test of its own, which follows its imports.
var cores = []string{
	"transform", "routing", "transform/mesh", "transform/refresh", "node/audit", "internal/member/custody", "internal/member/revision", "internal/member/approval", "internal/base/signed",
	"ledger/book", "ledger/record", "node/entry/session", "internal/train/diloco", "internal/compute/sample", "internal/compute/tree", "internal/compute/speculate",
}

var (
	// Of this module's other packages, manifest and model are imported only for their types, and kernel for its arithmetic.
	mayImport = regexp.MustCompile(`^(` +
		`bytes|cmp|errors|fmt|io|iter|maps|regexp|slices|strings|sync|time|compress/flate|hash/crc32|(encoding|math|unicode)(/.*)?|` +
		`crypto/(ecdh|ecdsa|ed25519|hkdf|hmac|sha256)|` +
		`github.com/ipfs/go-cid|github.com/libp2p/go-libp2p/core/(peer|crypto)|github.com/ethereum/go-ethereum/(common|common/hexutil|crypto)|` +
		module + `(transform|routing|ledger/record|node/audit|internal/(base/(haar|memo|printable|signed)|compute/(kernel|sample|tree)|member/manifest|model)))$`)
	// Rules are given the time and their source of randomness. A WaitGroup's Go starts a goroutine.
	mayNotCall = regexp.MustCompile(`^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|New.*)|rand\.(N|Int.*|Uint.*|Float.*|Norm.*|Shuffle|Perm)|fmt\.Print.*|.*\.Go|crypto\.GenerateKey)$`)
)

func TestCoresHaveNoIOClockOrGoroutine(t *testing.T) {
	unseen := slices.Clone(cores)
	for name, file := range goFiles(t) {
		if !slices.Contains(cores, path.Dir(name)) {
			continue
		}
		unseen = slices.DeleteFunc(unseen, func(dir string) bool { return dir == path.Dir(name) })
		for _, spec := range file.Imports {
			if imported := strings.Trim(spec.Path.Value, `"`); !mayImport.MatchString(imported) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.GoStmt:
				t.Errorf("%s starts a goroutine", name)
			case *ast.SelectorExpr:
				if used := types.ExprString(node); mayNotCall.MatchString(used) {
					t.Errorf("%s uses %s", name, used)
				}
			}
		}
	}
	if len(unseen) > 0 {
		t.Errorf("these cores have no code: %v", unseen)
	}
}
