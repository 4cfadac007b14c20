package clickhouse

import "github.com/ClickHouse/ch-go/proto"

// The codes that are newer than ch-go's list.
const (
	ErrTableIsPermanentlyReadOnly proto.Error = 774
	ErrResourceLimitExceeded      proto.Error = 776
	ErrTooManyUnavailableShards   proto.Error = 904
)

// Trait is something that an exception code tells by itself.
type Trait uint8

// The traits. A code can have several, or none.
const (
	// WrongCredentials means an unknown user, a wrong or missing password, or a barred address.
	WrongCredentials Trait = 1 << iota
	// Overload speaks of the server's state, and says nothing about the caller's rights.
	Overload
	// BeforeReading is thrown before the server reads any of an insert's data.
	BeforeReading
	// BeforeWriting is thrown by a table before it writes anything.
	BeforeWriting
	// Transient can be thrown at any moment of an insert, and does not blame its data.
	Transient
	// BadData means that the server refuses values.
	BadData
	// BadRequest means that it refuses the statement, a setting or the framing of the data.
	BadRequest
	// MissingTable means that a table, or its database, does not exist.
	MissingTable
)

// Has reports whether the code has any of the traits.
func Has(code proto.Error, wanted Trait) bool { return traits[code]&wanted != 0 }

var traits = map[proto.Error]Trait{
	// The credentials.
	proto.ErrUnknownUser:          WrongCredentials | BeforeReading,
	proto.ErrWrongPassword:        WrongCredentials | BeforeReading,
	proto.ErrRequiredPassword:     WrongCredentials | BeforeReading,
	proto.ErrIPAddressNotAllowed:  WrongCredentials | BeforeReading,
	proto.ErrAuthenticationFailed: WrongCredentials | BeforeReading,

	// The account, its quotas, or the table.
	proto.ErrUserExpired:                BeforeReading,
	proto.ErrQuotaExceeded:              BeforeReading,
	proto.ErrTooManySimultaneousQueries: BeforeReading | Overload,
	proto.ErrUserSessionLimitExceeded:   BeforeReading,
	proto.ErrServerOverloaded:           BeforeReading | Overload,
	proto.ErrUnknownTable:               BeforeReading | MissingTable,
	proto.ErrUnknownDatabase:            BeforeReading | MissingTable,
	proto.ErrReadonly:                   BeforeReading | BadRequest,
	proto.ErrDatabaseAccessDenied:       BeforeReading,
	proto.ErrAccessDenied:               BeforeReading,

	// The table cannot take rows now.
	proto.ErrTableIsReadOnly:                   BeforeWriting | Overload,
	ErrTableIsPermanentlyReadOnly:              BeforeWriting,
	proto.ErrTooManyParts:                      BeforeWriting | Overload,
	proto.ErrUnsatisfiedQuorumForPreviousWrite: BeforeWriting,

	// The server, its network or its Keeper.
	proto.ErrUnexpectedEndOfFile:             Transient,
	proto.ErrLogicalError:                    Transient,
	proto.ErrTimeoutExceeded:                 Transient | Overload,
	proto.ErrDNSError:                        Transient,
	proto.ErrNoFreeConnection:                Transient | Overload,
	proto.ErrSocketTimeout:                   Transient | Overload,
	proto.ErrNetworkError:                    Transient | Overload,
	proto.ErrQueryWithSameIDIsAlreadyRunning: Transient,
	proto.ErrNoZookeeper:                     Transient | Overload,
	proto.ErrAborted:                         Transient | Overload,
	proto.ErrMemoryLimitExceeded:             Transient | Overload,
	proto.ErrNotEnoughSpace:                  Transient | Overload,
	proto.ErrUnexpectedZookeeperError:        Transient,
	proto.ErrAllConnectionTriesFailed:        Transient | BeforeReading | Overload,
	proto.ErrTooFewLiveReplicas:              Transient | Overload,
	proto.ErrReplicaIsNotInQuorum:            Transient,
	proto.ErrUnknownStatusOfInsert:           Transient | Overload,
	proto.ErrReceivedErrorTooManyRequests:    Transient,
	proto.ErrQueryWasCancelled:               Transient | Overload,
	proto.ErrSystemError:                     Transient,
	proto.ErrCannotScheduleTask:              Transient | Overload,
	proto.ErrDeadlockAvoided:                 Transient | Overload,
	proto.ErrS3Error:                         Transient,
	proto.ErrNoRemoteShardAvailable:          Transient,
	proto.ErrTooManyPartitions:               Transient,
	proto.ErrDistributedTooManyPendingBytes:  Transient,
	proto.ErrAsyncLoadWaitFailed:             Transient | Overload,
	proto.ErrQueryWasCancelledByClient:       Transient,
	ErrResourceLimitExceeded:                 Transient,
	ErrTooManyUnavailableShards:              Transient,
	proto.ErrKeeperException:                 Transient | Overload,
	proto.ErrPocoException:                   Transient,
	proto.ErrNotInitialized:                  Transient | Overload,

	// The server's disk, or something outside that it depends on.
	proto.ErrCannotReadFromFileDescriptor:    Transient,
	proto.ErrCannotWriteToFileDescriptor:     Transient,
	proto.ErrCannotOpenFile:                  Transient,
	proto.ErrCannotCloseFile:                 Transient,
	proto.ErrCannotFsync:                     Transient,
	proto.ErrCannotStatvfs:                   Transient,
	proto.ErrCannotCreateDirectory:           Transient,
	proto.ErrCannotReadFromSocket:            Transient,
	proto.ErrCannotWriteToSocket:             Transient,
	proto.ErrCannotAllocateMemory:            Transient,
	proto.ErrReceivedErrorFromRemoteIoServer: Transient,
	proto.ErrDictionariesWasNotLoaded:        Transient,
	proto.ErrShardHasNoConnections:           Transient,
	proto.ErrAzureBlobStorageError:           Transient,

	// The data does not parse.
	proto.ErrCannotParseText:                  BadData,
	proto.ErrSizeOfFixedStringDoesntMatch:     BadData,
	proto.ErrCannotParseEscapeSequence:        BadData,
	proto.ErrCannotParseQuotedString:          BadData,
	proto.ErrCannotParseInputAssertionFailed:  BadData,
	proto.ErrCannotParseDate:                  BadData,
	proto.ErrCannotParseDatetime:              BadData,
	proto.ErrCannotParseNumber:                BadData,
	proto.ErrIncorrectData:                    BadData,
	proto.ErrCannotReadArrayFromText:          BadData,
	proto.ErrCannotParseUUID:                  BadData,
	proto.ErrCannotParseDomainValueFromString: BadData,
	proto.ErrCannotParseBool:                  BadData,
	proto.ErrNoRowDelimiter:                   BadData,
	proto.ErrUnexpectedDataAfterParsedValue:   BadData,
	proto.ErrCannotExtractTableStructure:      BadData,
	proto.ErrCannotParseIpv4:                  BadData,
	proto.ErrCannotParseIpv6:                  BadData,
	proto.ErrUnknownElementOfEnum:             BadData,

	// The data does not fit the columns.
	proto.ErrIncorrectNumberOfColumns:            BadData,
	proto.ErrThereIsNoColumn:                     BadData,
	proto.ErrSizesOfColumnsDoesntMatch:           BadData,
	proto.ErrNotFoundColumnInBlock:               BadData,
	proto.ErrSizesOfColumnsInTupleDoesntMatch:    BadData,
	proto.ErrDuplicateColumn:                     BadData,
	proto.ErrNoSuchColumnInTable:                 BadData,
	proto.ErrNumberOfColumnsDoesntMatch:          BadData,
	proto.ErrIllegalColumn:                       BadData,
	proto.ErrUnknownType:                         BadData,
	proto.ErrTypeMismatch:                        BadData,
	proto.ErrCannotConvertType:                   BadData,
	proto.ErrIncompatibleColumns:                 BadData,
	proto.ErrSizesOfArraysDontMatch:              BadData,
	proto.ErrSizesOfNestedColumnsAreInconsistent: BadData,
	proto.ErrNoCommonType:                        BadData,

	// The data breaks a constraint or an expression.
	proto.ErrParameterOutOfBound:              BadData,
	proto.ErrBadArguments:                     BadData,
	proto.ErrIllegalTypeOfArgument:            BadData,
	proto.ErrArgumentOutOfBound:               BadData,
	proto.ErrTooLargeArraySize:                BadData,
	proto.ErrTooLargeStringSize:               BadData,
	proto.ErrIllegalDivision:                  BadData,
	proto.ErrInvalidPartitionValue:            BadData,
	proto.ErrValueIsOutOfRangeOfDataType:      BadData,
	proto.ErrCannotInsertNullInOrdinaryColumn: BadData,
	proto.ErrFunctionThrowIfValueIsNonZero:    BadData,
	proto.ErrDecimalOverflow:                  BadData,
	proto.ErrViolatedConstraint:               BadData,
	proto.ErrCannotFormatDatetime:             BadData,

	// The data ends early or is badly framed.
	proto.ErrAttemptToReadAfterEOF:    BadRequest,
	proto.ErrCannotReadAllData:        BadRequest,
	proto.ErrUnknownCompressionMethod: BadRequest,
	proto.ErrNoDataToInsert:           BadRequest,
	proto.ErrCannotDecompress:         BadRequest,

	// The statement, or an expression in it.
	proto.ErrUnsupportedMethod:            BadRequest,
	proto.ErrNumberOfArgumentsDoesntMatch: BadRequest,
	proto.ErrUnknownFunction:              BadRequest,
	proto.ErrUnknownIdentifier:            BadRequest,
	proto.ErrNotImplemented:               BadRequest,
	proto.ErrSyntaxError:                  BadRequest | BeforeReading,
	proto.ErrUnknownFormat:                BadRequest | BeforeReading,
	proto.ErrTooDeepAst:                   BadRequest | BeforeReading,
	proto.ErrTooBigAst:                    BadRequest | BeforeReading,
	proto.ErrTooDeepRecursion:             BadRequest,
	proto.ErrUnknownQueryParameter:        BadRequest,
	proto.ErrBadQueryParameter:            BadRequest,

	// A setting.
	proto.ErrStorageRequiresParameter:   BadRequest | BeforeReading,
	proto.ErrUnknownSetting:             BadRequest | BeforeReading,
	proto.ErrThereIsNoProfile:           BadRequest | BeforeReading,
	proto.ErrQueryIsProhibited:          BadRequest | BeforeReading,
	proto.ErrSettingConstraintViolation: BadRequest | BeforeReading,
	proto.ErrInvalidSettingValue:        BadRequest | BeforeReading,
	proto.ErrReadonlySetting:            BadRequest | BeforeReading,
}
