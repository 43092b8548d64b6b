package clock

import (
	"encoding/binary"
	"time"
	"uuid"
)

// ParseUUIDTime returns the time in a UUIDv7, which has millisecond precision. For any other id, it returns the zero time.
func ParseUUIDTime(id string) time.Time {
	parsed, err := uuid.Parse(id)
	if err != nil || parsed[6]>>4 != 7 { // the high 4 bits of byte 6 are the version
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(parsed[:8]) >> 16))
}
