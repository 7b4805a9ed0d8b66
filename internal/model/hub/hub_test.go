package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func eachMirror(t *testing.T, test func(*testing.T, *fakeHub)) {
	for kind := range 4 {
		h := newHub(t)
		h.noAPI, h.noHashes = kind&1 != 0, kind&2 != 0
		t.Run(fmt.Sprintf("noAPI=%v,noHashes=%v", h.noAPI, h.noHashes), func(t *testing.T) { test(t, h) })
	}
}

func TestSecondFetchNeedsNoNetwork(t *testing.T) {
	eachMirror(t, func(t *testing.T, h *fakeHub) {
		for _, name := range []string{testModel, testModel + "@refs/pr/1", testModel + "@" + testCommit} {
			dir, requests := h.mustFetch(t, name), h.count("")
			if again := h.mustFetch(t, " "+name+"\r\n"); again != dir || h.count("") != requests {
				t.Errorf("%s: got %s then %s, with %d more requests", name, dir, again, h.count("")-requests)
			}
		}
		ref, err := os.ReadFile(h.store().path("refs", "main"))
		check(t, err)
		if (string(ref) == testCommit) == (h.noAPI && h.noHashes) {
			t.Errorf("refs/main holds %q", ref)
		}
		for _, name := range []string{configFile, weightsFile} {
			if !exists(h.store().path("blobs", hashOf(name, h.files[name]))) {
				t.Errorf("the blob of %s is not where Python looks", name)
			}
		}
	})
}

func TestTheTemplateForToolsIsDownloaded(t *testing.T) {
	eachMirror(t, func(t *testing.T, h *fakeHub) {
		h.files[toolTemplateFile] = []byte("{{ tools }}")
		h.mustFetch(t, testModel)
	})
}

func TestShardedWeights(t *testing.T) {
	eachMirror(t, func(t *testing.T, h *fakeHub) {
		delete(h.files, weightsFile)
		h.mustFail(t, testModel, "no safetensors")
		for _, name := range []string{"../../x.safetensors", `..\\x.safetensors`, "/x.safetensors", "x.bin"} {
			h.files[indexFile] = []byte(`{"weight_map": {"a": "` + name + `"}}`)
			h.mustFail(t, testModel, fmt.Sprintf("%q", strings.ReplaceAll(name, `\\`, `\`)))
		}
		h.files[indexFile] = []byte(`{"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors", "c": "m-1.safetensors"}}`)
		h.files["m-1.safetensors"] = safetensors(10)
		if h.mustFail(t, testModel, "no m-2.safetensors"); h.count("GET m-1") > 0 {
			t.Error("fetched a part of a model that lacks another")
		}
		h.files["m-2.safetensors"] = safetensors(20)
		h.mustFetch(t, testModel)
		h.offline = true
		h.mustFetch(t, testModel)
	})
}

// sendHalf starts a whole-file response and stops in the middle.
func sendHalf(w http.ResponseWriter, data []byte) {
	w.Header().Set("Content-Length", fmt.Sprint(len(data)))
	_, _ = w.Write(data[:len(data)/2])
	_ = http.NewResponseController(w).Flush()
}

func TestResume(t *testing.T) {
	for name, c := range map[string]struct {
		answer   func(w http.ResponseWriter, r *http.Request, data []byte)
		requests int
	}{
		"206": {serve, 2},
		"200": {func(w http.ResponseWriter, _ *http.Request, data []byte) { _, _ = w.Write(data) }, 2},
		"416": {func(w http.ResponseWriter, _ *http.Request, _ []byte) {
			http.Error(w, "bad range", http.StatusRequestedRangeNotSatisfiable)
		}, 3},
		"another range": {func(w http.ResponseWriter, r *http.Request, data []byte) {
			r.Header.Set("Range", "bytes=5-")
			serve(w, r, data)
		}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			eachMirror(t, func(t *testing.T, h *fakeHub) {
				var started atomic.Bool
				data := h.files[weightsFile]
				h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
					if r.Header.Get("Range") != "" {
						c.answer(w, r, data)
					} else if wantsWeights(r) && !started.Swap(true) {
						sendHalf(w, data)
					} else {
						return false
					}
					return true
				}
				h.mustFetch(t, testModel)
				if h.count("GET "+weightsFile) != c.requests || h.count(fmt.Sprintf("GET %s bytes=%d-", weightsFile, len(data)/2)) != 1 {
					t.Errorf("requests: %q", h.requests)
				}
			})
		})
	}
}

func TestStallFailsAndTheNextRunResumes(t *testing.T) {
	h := newHub(t)
	var recovered atomic.Bool
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if !wantsWeights(r) || recovered.Load() {
			return false
		}
		sendHalf(w, h.files[weightsFile])
		<-r.Context().Done()
		return true
	}
	h.downloadTimeout = 300 * time.Millisecond
	h.mustFail(t, testModel, "sent nothing")
	recovered.Store(true)
	h.downloadTimeout = time.Minute
	var done []int64
	_, err := fetch(t.Context(), h.settings, testModel, func(_ string, n, _ int64) { done = append(done, n) })
	check(t, err)
	if size := int64(len(h.files[weightsFile])); done[0] != size/2 || done[len(done)-1] != size {
		t.Errorf("progress went %v, want from half of %d to all", done, size)
	}
}

func TestDamageIsNeverKept(t *testing.T) {
	eachMirror(t, func(t *testing.T, h *fakeHub) {
		bad := bytes.Clone(h.files[weightsFile])
		if bad[len(bad)-1]++; h.noAPI && h.noHashes {
			bad = bad[:len(bad)-1] // all that shows without a hash
		}
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			spoil := wantsWeights(r) || h.noHashes && path.Base(r.URL.Path) == weightsFile
			if spoil {
				serve(w, r, bad)
			}
			return spoil
		}
		h.mustFail(t, testModel, "damaged twice")
		if blobs, _ := os.ReadDir(h.store().path("blobs")); len(blobs) != 3 {
			t.Errorf("want only the three small files, got %v", blobs)
		}
	})
}

func TestTruncatedCacheIsRepaired(t *testing.T) {
	eachMirror(t, func(t *testing.T, h *fakeHub) {
		for _, name := range []string{weightsFile, tokenizerFile} {
			check(t, os.Truncate(filepath.Join(h.mustFetch(t, testModel), name), int64(len(h.files[name])-1)))
			h.mustFetch(t, testModel)
		}
	})
}

func TestPythonsPartialSnapshot(t *testing.T) {
	h := newHub(t)
	template := filepath.Join(h.mustFetch(t, testModel), "chat_template.jinja")
	check(t, os.Remove(template))
	check(t, os.RemoveAll(h.store().path(".no_exist")))
	offline := h.settings
	offline.offline = true
	_, err := fetch(t.Context(), offline, testModel, nil)
	check(t, err)
	check(t, h.store().write(`{"files": {"config.json": {"size": 7}, "chat_template.jinja": {}}}`, "trees", testCommit+".json"))
	h.mustFetch(t, testModel)
	check(t, os.RemoveAll(h.store().path(".no_exist")))
	if _, state := h.store().find(); state != complete || h.count("GET "+weightsFile) != 1 {
		t.Errorf("state %v after %q", state, h.requests)
	}
}

func TestConcurrentFetchesDownloadOnce(t *testing.T) {
	eachMirror(t, func(t *testing.T, h *fakeHub) {
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				if _, err := fetch(t.Context(), h.settings, testModel, nil); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		if h.mustFetch(t, testModel); h.count("GET "+weightsFile) != 1 {
			t.Errorf("requests: %q", h.requests)
		}
	})
}

func TestTokenStaysWithTheHub(t *testing.T) {
	h := newHub(t)
	h.token, h.noAPI = "test-token", true
	data := h.files[weightsFile]
	cdn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token followed a redirect")
		}
		w.Header().Set("ETag", `"`+strings.Repeat("f", 64)+`"`)
		serve(w, r, data)
	}))
	defer cdn.Close()
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") != "Bearer test-token" {
			t.Error("the hub got no token")
		}
		if path.Base(r.URL.Path) != weightsFile {
			return false
		}
		w.Header().Set("X-Linked-Etag", `"`+hashOf(weightsFile, data)+`"`)
		http.Redirect(w, r, cdn.URL, http.StatusFound)
		return true
	}
	h.mustFetch(t, testModel)
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	for _, c := range []struct {
		refusal
		want     string
		requests int
	}{
		{refusal{status: 401, code: "GatedRepo"}, "accept its terms", 1},
		{refusal{status: 401, code: "RepoNotFound"}, "check the spelling", 1},
		{refusal{status: 404, code: "RevisionNotFound"}, "no revision", 1},
		{refusal{status: 404, code: "EntryNotFound"}, "no config.json", 1},
		{refusal{status: 503, code: ""}, "run the command again", maxAttempts},
	} {
		h := newHub(t)
		h.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Error-Code", c.code)
			w.WriteHeader(c.status)
			return true
		}
		h.mustFail(t, testModel, c.want)
		if left, _ := os.ReadDir(h.cache); h.count("") != c.requests || len(left) > 0 {
			t.Errorf("%v: made %d requests and left %v", c.refusal, h.count(""), left)
		}
	}
}

func TestMistakesNeedNoNetwork(t *testing.T) {
	h, dir := newHub(t), t.TempDir()
	for _, name := range []string{"", "./missing", "a/b/c", "../x", filepath.Join(dir, "missing")} {
		h.mustFail(t, name, "no folder")
	}
	h.mustFail(t, testModel+"@../../x", "not a revision")
	h.mustFail(t, dir, "no config.json")
	check(t, os.WriteFile(filepath.Join(dir, configFile), nil, 0o600))
	h.mustFail(t, filepath.Join(dir, configFile), "is a file")
	if got, err := fetch(t.Context(), h.settings, dir, nil); got != dir || err != nil {
		t.Errorf("a folder gave %q, %v", got, err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := fetch(cancelled, h.settings, testModel, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelling gave %v", err)
	}
	h.offline = true
	h.mustFail(t, testModel, "HF_HUB_OFFLINE")
	if h.count("") > 0 {
		t.Errorf("requests: %q", h.requests)
	}
}

func TestVariables(t *testing.T) {
	root := t.TempDir()
	home := filepath.Join(root, "huggingface")
	check(t, os.Mkdir(home, 0o700))
	check(t, os.WriteFile(filepath.Join(home, "token"), []byte("saved\r\n"), 0o600))
	for _, c := range []struct {
		env          map[string]string
		cache, token string
		offline      bool
	}{
		{map[string]string{"XDG_CACHE_HOME": root, "HF_HUB_OFFLINE": "0"}, filepath.Join(home, "hub"), "saved", false},
		{map[string]string{"XDG_CACHE_HOME": root, "HF_HOME": root, "HF_HUB_OFFLINE": " True"}, filepath.Join(root, "hub"), "", true},
		{map[string]string{"HF_HOME": home, "HF_HUB_CACHE": root, "HF_TOKEN": "set "}, root, "set", false},
	} {
		s := readSettings(func(name string) string { return c.env[name] })
		if s.cache != c.cache || s.token != c.token || s.offline != c.offline {
			t.Errorf("%v gave %+v", c.env, s)
		}
	}
}

func FuzzNamesStayInTheCache(f *testing.F) {
	for _, seed := range []string{testModel, "a/b@refs/pr/1", "a/..@../b", defaultEndpoint + "/a/b/tree/main"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		if m, err := parseName(typed); err == nil {
			c := newCache("root", m)
			if filepath.Dir(c.dir) != "root" || !strings.HasPrefix(c.path("refs", m.revision), c.path("refs")+string(filepath.Separator)) {
				t.Errorf("%q leads to %s", typed, c.path("refs", m.revision))
			}
		}
	})
}

func TestGGUFFiles(t *testing.T) {
	h, dir := newHub(t), t.TempDir()
	h.mustFail(t, "models/absent.gguf", "no file")
	h.mustFail(t, "models/Absent.GGUF", "no file")
	for name, content := range map[string]string{"Model.GGUF": "version https://git-lfs", "sha256-0123": "GGUF"} {
		path := filepath.Join(dir, name)
		check(t, os.WriteFile(path, []byte(content), 0o600))
		if got, err := fetch(t.Context(), h.settings, " "+path+"\r\n", nil); got != path || err != nil {
			t.Errorf("%s gave %q, %v", name, got, err)
		}
	}
	h.mustFail(t, dir, "Model.GGUF")
	if h.count("") > 0 {
		t.Errorf("requests: %q", h.requests)
	}
}

func TestAnUnsupportedConfigIsRefusedBeforeAnythingElseIsFetched(t *testing.T) {
	eachMirror(t, func(t *testing.T, h *fakeHub) {
		h.files[configFile] = []byte(`{"model_type": "mamba"}`)
		if h.mustFail(t, testModel, "mamba"); h.count("GET "+weightsFile)+h.count("GET "+tokenizerFile) > 0 {
			t.Errorf("requests: %q", h.requests)
		}
	})
}

func TestAnUntrainedModelIsFetchedWithoutWeights(t *testing.T) {
	h := newHub(t)
	h.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "safetensors") {
			t.Errorf("it asked for %s", r.URL.Path)
		}
		return false
	}
	dir, err := fetchUntrained(t.Context(), h.settings, testModel, nil)
	check(t, err)
	if !exists(filepath.Join(dir, configFile)) || !exists(filepath.Join(dir, tokenizerFile)) {
		t.Errorf("%s lacks the config or the tokenizer", dir)
	}
}
