package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	maxMessageBytes = 8 << 20
	// A script may have left standard input open with nothing to write, and that looks just like a slow writer.
	// So the wait is announced, and ends in an error: an answer without the text would be a wrong one.
	pipeNotice = 5 * time.Second
	pipeLimit  = 30 * time.Minute
)

// readPipe returns all of a standard input that nobody types at, without the line ends at its end.
func readPipe(ctx context.Context, in io.Reader, notices io.Writer) (string, error) {
	if file, ok := in.(*os.File); ok {
		if info, err := file.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 { // nohup leaves a /dev/null that cannot be read.
			return "", nil
		}
	}
	var data []byte
	ended := make(chan error, 1)
	go func() { // An interrupt cannot end a read.
		var err error
		data, err = io.ReadAll(io.LimitReader(in, maxMessageBytes+1))
		ended <- err
	}()
	for notice, limit := time.After(pipeNotice), time.After(pipeLimit); ; {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-notice:
			console.Printf(notices, "Waiting for the end of standard input, which is part of the message. If there is none, add < %s.\n", os.DevNull)
		case <-limit:
			return "", fmt.Errorf("standard input has not ended after %v; save it to a file first, or add < %s if there is none", pipeLimit, os.DevNull)
		case err := <-ended:
			if err != nil {
				return "", fmt.Errorf("reading standard input: %w", err)
			}
			return asMessage("standard input", data)
		}
	}
}

// asMessage is empty for blank text. The source is for errors.
func asMessage(source string, data []byte) (string, error) {
	if len(data) > maxMessageBytes {
		return "", fmt.Errorf("%s is over the limit of %d MiB; send a part of it", source, maxMessageBytes>>20)
	}
	plain, err := text.Plain(source, data)
	if strings.TrimSpace(plain) == "" {
		return "", err
	}
	return strings.TrimRight(plain, "\n"), nil
}
