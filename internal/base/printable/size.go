package printable

import "github.com/dustin/go-humanize"

// Size writes a count of bytes as "1.2 GB". It takes a negative one for 0.
func Size(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

// AtLeast is Size rounded up, for a figure that someone may give as a limit.
func AtLeast(bytes int64) string {
	step := int64(1) // Size's last digit: a tenth of a unit below ten of them, and otherwise a whole one.
	for unit := int64(1000); unit <= bytes && unit < 1e18; unit *= 1000 {
		if step = unit; bytes < 10*unit {
			step = unit / 10
		}
	}
	return Size((bytes + step - 1) / step * step)
}
