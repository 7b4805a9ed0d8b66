package folder

// MinRoom is the free space below which a disk counts as full, since the ledger then saves nothing.
const MinRoom = 4 << 20

// IsFull reports whether the folder's disk is known to be full.
func (d Dir) IsFull() bool {
	free, err := d.Free()
	return err == nil && free < MinRoom
}
