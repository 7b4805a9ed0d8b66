package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	testCommit = "0123456789abcdef0123456789abcdef01234567"
	testModel  = "org/model"
	testConfig = `{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_size": 64, "intermediate_size": 128,
		"num_hidden_layers": 4, "num_attention_heads": 2, "vocab_size": 256}`
)

// fakeHub serves one model on loopback.
type fakeHub struct {
	settings
	files           map[string][]byte
	noAPI, noHashes bool // as mirrors do
	// intercept may answer in the hub's place, and says whether it did.
	intercept func(w http.ResponseWriter, r *http.Request) bool

	mu       sync.Mutex
	requests []string
}

func safetensors(size int) []byte {
	header := fmt.Sprintf(`{"__metadata__":{"format":"pt"},"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]}}`, size)
	data := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for i := range size {
		data = append(data, byte(i%251))
	}
	return data
}

func hashOf(name string, data []byte) string {
	if isWeights(name) {
		return fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
}

func newHub(t *testing.T) *fakeHub {
	h := &fakeHub{files: map[string][]byte{
		configFile: []byte(testConfig), tokenizerFile: []byte(`{"b":2}`), "chat_template.jinja": []byte("{{ 1 }}"),
		weightsFile: safetensors(100_000), "pytorch_model.bin": []byte("unwanted"),
	}}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	h.settings = settings{endpoint: server.URL, cache: t.TempDir(), metadataTimeout: time.Minute, downloadTimeout: time.Minute, maxWaits: maxWaits}
	return h
}

func (h *fakeHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := path.Base(r.URL.Path)
	if strings.HasSuffix(r.URL.Path, "/"+toolTemplateFile) {
		name = toolTemplateFile
	}
	h.mu.Lock()
	h.requests = append(h.requests, r.Method+" "+name+" "+r.Header.Get("Range"))
	h.mu.Unlock()
	data, found := h.files[name]
	switch {
	case h.intercept != nil && h.intercept(w, r):
	case !h.noAPI && strings.HasPrefix(r.URL.Path, "/api/models/"+testModel+"/revision/"):
		_, _ = fmt.Fprintf(w, `{"sha": %q}`, testCommit)
	case !h.noAPI && strings.HasPrefix(r.URL.Path, "/api/models/"+testModel+"/tree/"):
		var entries []map[string]any
		for name, data := range h.files {
			name, _, _ := strings.Cut(name, "/") // The hub lists only the top folder.
			entry := map[string]any{"path": name, "size": len(data), "oid": hashOf("", data)}
			if isWeights(name) {
				entry["oid"], entry["lfs"] = testCommit, map[string]any{"oid": hashOf(name, data)}
			}
			entries = append(entries, entry)
		}
		_ = json.NewEncoder(w).Encode(entries)
	case !found || !strings.HasPrefix(r.URL.Path, "/"+testModel+"/resolve/"):
		http.NotFound(w, r)
	default:
		if !h.noHashes {
			w.Header().Set("ETag", `"`+hashOf(name, data)+`"`)
			w.Header().Set("X-Repo-Commit", testCommit)
		}
		serve(w, r, data)
	}
}

func serve(w http.ResponseWriter, r *http.Request, data []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

func wantsWeights(r *http.Request) bool {
	return r.Method == http.MethodGet && path.Base(r.URL.Path) == weightsFile
}

// count returns how many requests so far start with prefix.
func (h *fakeHub) count(prefix string) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, request := range h.requests {
		if strings.HasPrefix(request, prefix) {
			n++
		}
	}
	return n
}

// mustFetch checks that the result holds the wanted files and no others.
func (h *fakeHub) mustFetch(t *testing.T, name string) string {
	t.Helper()
	dir, err := fetch(t.Context(), h.settings, name, nil)
	check(t, err)
	for name, want := range h.files {
		if name == "pytorch_model.bin" {
			want = nil
		}
		if got, _ := os.ReadFile(filepath.Join(dir, name)); !bytes.Equal(got, want) {
			t.Errorf("%s has %d bytes that differ from the %d wanted", name, len(got), len(want))
		}
	}
	return dir
}

func (h *fakeHub) mustFail(t *testing.T, name, want string) {
	t.Helper()
	if _, err := fetch(t.Context(), h.settings, name, nil); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got %v, want %q", name, err, want)
	}
}

func (h *fakeHub) store() cache { return newCache(h.cache, repo{testModel, "main"}) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
