package e2e

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

// widen makes the model's shards several chunks long, by repeating its MLPs' neurons.
func (r *ring) widen() {
	const ffn = 2048
	config, tensors := testmodel.Config(), testmodel.Tensors(1)
	times := ffn / config.FFN
	config.FFN = ffn
	for i, weight := range config.Weights() {
		if weight.Len() != tensors[i].Len() {
			tensors[i] = testmodel.Tensor{Weight: weight, Values: slices.Repeat(tensors[i].Values, times)}
		}
	}
	must(r.t, testmodel.WriteSafetensors(r.path("model", "model.safetensors"), tensors))
	r.replace(bytes.Replace(r.read("model", "config.json"), []byte(`"intermediate_size": 128`), []byte(`"intermediate_size": 2048`), 1), "model", "config.json")
}

func TestADownloadResumesAfterAKillAndMendsADamagedShard(t *testing.T) {
	const chunk = manifest.ChunkBytes
	r := newRing(t)
	r.widen()
	r.found("--stages", "2")
	shard := r.read("s1", "shard.gguf")
	if len(shard) <= 2*chunk {
		t.Fatalf("the shard has only %d bytes", len(shard))
	}
	// The sponsor never has the whole shard right at any one time, so only a download that resumes can finish.
	r.replace(slices.Concat(shard[:2*chunk], make([]byte, len(shard)-2*chunk)), "s1", "shard.gguf")
	r.serve("joiner", "--join", r.invite("--stage", "1"))
	r.waitWhy("joiner", "does not match the manifest")
	r.kill("joiner")
	if part := r.read("joiner", "shard.gguf.part"); !bytes.Equal(part, shard[:2*chunk]) || r.folder("joiner").Has(folder.Shard) {
		t.Fatalf("the unfinished download has %d bytes, or already has its name", len(part))
	}
	r.replace(slices.Concat(make([]byte, 2*chunk), shard[2*chunk:]), "s1", "shard.gguf")
	r.serve("joiner")
	r.waitServing()

	r.kill("s1")
	r.serve("s1")
	r.waitServing()
	wantWords(t, r.peers["s1"].stderr.String(), "mending", "2 of its")
	if !bytes.Equal(r.read("s1", "shard.gguf"), shard) || !bytes.Equal(r.read("joiner", "shard.gguf"), shard) {
		t.Error("a downloaded shard differs")
	}
	r.ask()
}

func loopbackHost(t *testing.T, name string) *p2p.Host {
	key, _ := manifesttest.Key(name)
	return hostWithKey(t, key)
}

func hostWithKey(t *testing.T, key crypto.PrivKey) *p2p.Host {
	book, err := p2p.OpenBook(folder.Dir(t.TempDir()))
	must(t, err)
	h, err := p2p.New(p2p.Config{Key: key, Book: book, Listen: []ma.Multiaddr{ma.StringCast(loopback)}})
	must(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func TestNothingThatABadSponsorSendsReachesTheFile(t *testing.T) {
	t.Parallel()
	data := make([]byte, 2*manifest.ChunkBytes+1000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	content, err := manifest.Describe(bytes.NewReader(data))
	must(t, err)
	joiner := loopbackHost(t, "joiner")
	type request struct{ Chunk int }
	type reply struct{ wire.Body }
	sponsor := func(name string, give func(chunk int, right []byte) ([]byte, error)) peer.ID {
		h := loopbackHost(t, name)
		call := wire.Call[request, reply]{Protocol: wire.ID("chunk"), MaxRequest: 1 << 14, Timeout: patience, Rate: wire.Rate{PerSecond: 100, Burst: 100}}
		call.Serve(h, nil, func(_ context.Context, _ peer.ID, r request) (reply, error) {
			offset, length := content.Span(r.Chunk)
			given, err := give(r.Chunk, data[offset:][:length])
			return reply{wire.Body{Bytes: given}}, err
		})
		joiner.Learn(h.Contact())
		return h.ID()
	}
	download := transfer.Download{
		Host: joiner, Path: filepath.Join(t.TempDir(), "shard"), Content: content,
		Credential: func() custody.Credential { return custody.Credential{} },
	}
	bad := []peer.ID{
		sponsor("always the first", func(int, []byte) ([]byte, error) { return data[:manifest.ChunkBytes], nil }),
		sponsor("refuses", func(int, []byte) ([]byte, error) { return nil, errors.New("416 Range Not Satisfiable") }),
		sponsor("error text", func(int, []byte) ([]byte, error) { return []byte("416 Range Not Satisfiable"), nil }),
		sponsor("too much", func(int, []byte) ([]byte, error) { return data, nil }),
	}
	for _, id := range bad {
		err := download.Fetch(t.Context(), []peer.ID{id})
		if part, _ := os.ReadFile(download.Path + ".part"); !errors.Is(err, transfer.ErrNoSponsor) || !bytes.HasPrefix(data, part) {
			t.Fatalf("got %v, and %d bytes that are not all the shard's", err, len(part))
		}
	}

	// Meanwhile what has arrived is overwritten. The late sponsor gives its chunks back after the good one has finished.
	must(t, os.WriteFile(download.Path+".part", make([]byte, len(data)+5), 0o600))
	late := sponsor("late", func(int, []byte) ([]byte, error) {
		time.Sleep(500 * time.Millisecond)
		return nil, nil
	})
	good := sponsor("good", func(_ int, right []byte) ([]byte, error) { return right, nil })
	must(t, download.Fetch(t.Context(), append([]peer.ID{late, good}, bad...)))
	if got, err := os.ReadFile(download.Path); err != nil || !bytes.Equal(got, data) {
		t.Errorf("the file has %d bytes and differs: %v", len(got), err)
	}
}

// smallDisk mounts a file system of its own, and returns a function that fills it and one that frees it again.
func (r *ring) smallDisk(name, size string) (fill, free func()) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		r.t.Skip("mounting a small disk needs root on Linux")
	}
	must(r.t, os.Mkdir(r.path(name), 0o700))
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size="+size, "tmpfs", r.path(name)).CombinedOutput(); err != nil {
		r.t.Skipf("cannot mount a small disk: %s", out)
	}
	r.t.Cleanup(func() { must(r.t, exec.Command("umount", r.path(name)).Run()) })
	ballast := r.path(name, "ballast")
	return func() {
		file, err := os.OpenFile(ballast, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		must(r.t, err)
		for err == nil {
			_, err = file.Write(make([]byte, 1<<16))
		}
		must(r.t, file.Close())
	}, func() { must(r.t, os.Remove(ballast)) }
}

func TestAFullDiskLosesNothing(t *testing.T) {
	r := newRing(t)
	fill, free := r.smallDisk("disk", "4600k")
	r.rotate = "50ms"
	r.widen()
	r.start("publish", "model", "--quant", "f32", "--out", "disk/out").fails("no space left")
	if left := r.files("disk"); len(left) > 0 {
		t.Errorf("the failed publication left %d files", len(left))
	}
	r.found("--stages", "2")
	invite := r.invite("--stage", "1")
	joiner := r.serve("disk/joiner", "--join", invite)
	eventually(t, "it has joined", func() bool { return r.folder("disk/joiner").Has(folder.Grant) })
	r.waitReport("disk/joiner", "waiting for room for shard.gguf")
	must(t, exec.Command("mount", "-o", "remount,size=16m", r.path("disk")).Run())
	r.waitServing()
	r.kill("s1")

	eventually(t, "a rotation meets the full disk", func() bool {
		fill()
		return strings.Contains(joiner.stderr.String(), "no space left")
	})
	fill()
	r.kill("disk/joiner")
	free()
	r.serve("disk/joiner")
	r.waitRotations("disk/joiner", 2)
	if s := r.status("disk/joiner"); slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, "damaged") }) {
		t.Errorf("warnings: %q", s.Warnings)
	}
	r.until("s0", "serves", func(s node.Status) bool { return s.Serving })
	r.ask()
}
