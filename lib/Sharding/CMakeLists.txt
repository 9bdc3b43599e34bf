add_library(SuffuseSharding STATIC Shard.cpp Sharding.cpp Traffic.cpp)
target_link_libraries(SuffuseSharding PUBLIC SuffuseSupport)
