package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"
)

const progressInterval = 100 * time.Millisecond

// damage means that what was received so far is no good.
type damage struct{ error }

// transfer completes and checks the partial file, restarting from zero at most once. It returns the hash.
func (j job) transfer(ctx context.Context, file remoteFile, partial string) (hash string, err error) {
	for range 2 {
		if err = j.fill(ctx, file, partial); err == nil {
			if hash, err = file.verify(partial); err == nil {
				return hash, nil
			}
		} else if !errors.As(err, new(damage)) {
			return "", err
		}
		if err := os.Remove(partial); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return "", fmt.Errorf("it arrived damaged twice (%w): try again later, or set HF_ENDPOINT to another server", err)
}

// fill downloads what the partial file lacks.
func (j job) fill(ctx context.Context, file remoteFile, partial string) error {
	furthest := sizeOf(partial)
	return j.retry(ctx, func() (bool, error) {
		have, header := sizeOf(partial), http.Header{}
		if have > 0 && have == file.size {
			return false, nil
		}
		if have > 0 {
			header.Set("Range", fmt.Sprintf("bytes=%d-", have))
			if file.hash == "" && strings.HasPrefix(file.etag, `"`) {
				header.Set("If-Range", file.etag)
			}
		}
		err := j.do(ctx, http.MethodGet, j.path(file.name), header, j.downloadTimeout, func(response *http.Response) error {
			return j.receive(response, file, partial, have)
		})
		if refusalIn(err).status == http.StatusRequestedRangeNotSatisfiable {
			return false, damage{err}
		}
		before := furthest
		furthest = max(furthest, sizeOf(partial))
		return furthest > before, err
	})
}

// receive appends only a range that starts where the partial file ends.
func (j job) receive(response *http.Response, file remoteFile, partial string, have int64) (err error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if response.StatusCode == http.StatusOK {
		flags, have = os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0
	} else if !continues(response.Header.Get("Content-Range"), have, file.size) {
		return damage{errors.New("the server sent the wrong range")}
	}
	out, err := os.OpenFile(partial, flags, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	counter := &meter{done: have, report: func(done int64) { j.report(file, done, max(file.size, 0)) }}
	counter.report(have)
	_, err = io.Copy(io.MultiWriter(out, counter), io.LimitReader(response.Body, file.limit()-have+1))
	switch {
	case err != nil:
		return err
	case counter.done > file.limit():
		return damage{fmt.Errorf("it has more than %d bytes", file.limit())}
	case counter.done < file.size:
		return transient{io.ErrUnexpectedEOF}
	}
	j.report(file, counter.done, counter.done)
	return out.Sync()
}

func continues(contentRange string, have, size int64) bool {
	var first, last, total int64
	_, err := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &total)
	return err == nil && first == have && (size < 0 || total == size)
}

// meter counts bytes and now and then reports the count that it has passed, so
// that only the caller reports the end.
type meter struct {
	done   int64
	last   time.Time
	report func(done int64)
}

func (m *meter) Write(p []byte) (int, error) {
	if time.Since(m.last) >= progressInterval {
		m.last = time.Now()
		m.report(m.done)
	}
	m.done += int64(len(p))
	return len(p), nil
}
