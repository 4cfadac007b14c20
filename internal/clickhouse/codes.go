package clickhouse

// The exception codes that the proxy tells apart by name.
const (
	NoSuchColumn       = 16
	IllegalColumn      = 44
	UnknownTable       = 60
	UnknownFormat      = 73
	UnknownDatabase    = 81
	IncorrectData      = 117
	QueryAlreadyExists = 216
	TooManyParts       = 252
	UnknownStatus      = 319
	AccessDenied       = 497
)
