# The simulator, which the fuzz targets use too. memory.c says why calloc and free are wrapped.
UCM_SIM_SOURCES := $(addprefix test/ucm/,world.c network.c consumer.c memory.c) \
	$(wildcard openib_ucm/protocol/*.c) dapl/ep/connection/table.c \
	$(addprefix dapl/util/,heap.c inject.c lock_order.c log.c map.c priority.c process_lock.c \
		settings.c)
UCM_SIM_LIBS := -Wl,--wrap=calloc,--wrap=free
